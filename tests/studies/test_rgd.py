from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jostle.attacks import APGD, apgd_rgd, pgd
from jostle.report.drawing import render
from jostle.studies import outcome
from jostle.studies.rgd_bound import TwoLayers, gains_and_bounds
from jostle.studies.stepwise import FirstSteps, Watched
from jostle.studies.tuning import HIDDEN_SIGN, PGD, RGD, RULES, best_step

EPS = 0.05
ACCURACY = "robust accuracy (%)"


def test_the_rules_reach_the_exact_worst_case(studies, binary, monkeypatch):
    monkeypatch.setattr(outcome, "render", render)
    studies.run("rgd-rules", *binary.tuned_flags, "--eps", EPS, "--steps", 2)
    rows = studies.table("accuracy")
    assert [row["rule"] for row in rows] == ["PGD", "PGD (raw)", "RGD", "hidden sign"]
    assert all(row[ACCURACY] == binary.exact_accuracy(EPS) for row in rows)
    assert [row[f"{ACCURACY} sd"] for row in rows] == [0, None, None, 0]
    tried = [row["α"] for row in studies.table("search") if row["rule"] == "RGD"]
    assert tried == [1, 3, 10, 30, 100, 300, 1000, 3000, 10000, 30000]
    assert (studies.out / "rgd-rules-search.png").read_bytes().startswith(b"\x89PNG")
    assert (studies.out / "rgd-rules-search.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.usefixtures("short_search")
def test_each_step_follows_the_closed_form(studies, binary):
    studies.run("rgd-steps", *binary.tuned_flags, "--eps", EPS, "--steps", 2)
    first = next(row for row in studies.table("steps") if row["rule"] == "RGD")
    x = binary.x.clone().requires_grad_()
    torch.nn.functional.cross_entropy(binary.model(x), binary.y, reduction="sum").backward()
    moved = (binary.x + (first["α"] / 128 * x.grad).clamp(-EPS, EPS)).clamp(0, 1)
    right = binary.model(binary.x).argmax(1) == binary.y
    survived = right & (binary.model(moved).argmax(1) == binary.y)
    change = (moved - binary.x)[right].abs().double()
    assert first[ACCURACY] == pytest.approx(100 * float(survived.double().mean()))
    assert first["mean change of δ"] == pytest.approx(float(change.mean()), rel=1e-4)
    on_boundary = 100 * float((change > 0.999 * EPS).double().mean())
    assert first["on the boundary (%)"] == pytest.approx(on_boundary)


@pytest.mark.usefixtures("short_search")
def test_the_start_does_not_matter_to_pgd_on_a_linear_model(studies, binary):
    studies.run("rgd-starts", *binary.tuned_flags, "--eps", EPS, "--steps", 4)
    row = studies.table("accuracy")[0]
    assert row["random (%)"] == binary.exact_accuracy(EPS)
    assert row["zero (%)"] == binary.exact_accuracy(EPS)
    assert row["zero against random"] == 0


@pytest.mark.usefixtures("short_search")
def test_the_sweeps_follow_the_exact_curve(studies, binary):
    studies.run("rgd-sweeps", *binary.tuned_flags, "--eps", EPS, "--steps", 4)
    radii = {row["ε"]: row[ACCURACY] for row in studies.table("radius") if row["rule"] == "PGD"}
    assert radii == {eps: binary.exact_accuracy(eps) for eps in (0.025, 0.05, 0.1)}
    steps = {row["steps"]: row[ACCURACY] for row in studies.table("steps") if row["rule"] == "PGD"}
    assert steps == {4: binary.exact_accuracy(0.1)}


@pytest.mark.usefixtures("short_search")
def test_apgd_opens_at_the_clean_accuracy_and_ends_at_the_exact_one(studies, binary):
    studies.run("rgd-apgd", *binary.tuned_flags, "--eps", EPS, "--steps", 5)
    found = {(row["attack"], row["step"]): row[ACCURACY] for row in studies.table("accuracy")}
    assert found["APGD + RGD", 0] == found["APGD, zero start", 0] == pytest.approx(90)
    for key in (("APGD", 1), ("APGD", 5), ("APGD + RGD", 5)):
        assert found[key] == binary.exact_accuracy(EPS)


@pytest.mark.parametrize("attack", [APGD(steps=30), apgd_rgd(step=2.0, steps=30), pgd()])
def test_watching_or_cutting_an_attack_shows_its_real_points(attack, digits):
    model, x, y = digits
    seen, watched, cut = [], [], []

    def spy(points):
        seen.append(points.detach().flatten(1))
        return model(points)

    plain = attack(spy, x, y, eps=0.1)
    assert torch.equal(Watched(attack, watched.append)(model, x, y, eps=0.1), plain)
    Watched(FirstSteps(attack, 2), cut.append)(model, x, y, eps=0.1)
    read = [points for points in seen if len(points) == len(x)]
    assert len(cut) == 2
    for move in (*watched[:3], *cut):
        assert torch.equal(move.before, read[move.step])
        assert torch.equal(move.after, read[move.step + 1])


def test_the_search_goes_past_the_end_of_its_sizes():
    assert best_step(RGD.search(lambda step: abs(step - 700))) == 90000 / 128
    assert best_step(PGD.search(lambda step: abs(step - 0.09))) == pytest.approx(0.2 / 2.25)
    assert list(PGD.search(lambda step: 1.0)) == [0.2, 0.25, 0.5, 0.8, 1, 1.5, 2]
    assert best_step({1: 5, 2: 3, 3: 3, 4: 3, 5: 9}) == 3


@pytest.mark.filterwarnings("ignore:.*zero-gradients")
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**31),
    features=st.integers(1, 12),
    hidden=st.integers(1, 12),
    rule=st.sampled_from([*RULES, HIDDEN_SIGN]),
    step=st.floats(1e-3, 1e3),
    eps=st.floats(1e-3, 0.9),
    spread=st.floats(0.1, 30),
)
def test_theorem_1_bounds_the_gain_of_any_step(seed, features, hidden, rule, step, eps, spread):
    generator = torch.Generator().manual_seed(seed)
    network = TwoLayers.random(features, hidden, generator)
    network = replace(network, inner=spread * network.inner)
    x = torch.rand(16, features, generator=generator).double()
    y = torch.randint(2, (16,), generator=generator)
    gains, bounds, _ = gains_and_bounds(network, rule.preset(step=step, steps=4), x, y, eps, seed)
    assert (gains <= bounds + 1e-10).all()


def test_theorem_1_is_tight_for_positive_weights():
    network = TwoLayers(torch.tensor([2.0]).double(), torch.tensor([[1.0, 3.0]]).double())
    x, y = torch.full((1, 2), 0.5).double(), torch.tensor([1])
    gains, bounds, _ = gains_and_bounds(network, RULES[2].preset(step=9.0, steps=1), x, y, 0.1, 0)
    assert float(gains) == pytest.approx((3.8**2 - 3**2) / 2)
    assert float(bounds) == pytest.approx(float(gains))


@pytest.mark.usefixtures("short_search")
def test_the_bound_study_finds_gains_and_no_violation(studies):
    studies.run("rgd-bound", "--seeds", 1, "--steps", 2)
    rows = studies.table("gain")
    assert len(rows) == 6
    assert all(row["violations"] == 0 and row["largest gain / bound"] < 1 for row in rows)
    assert all(0 < row["mean gain"] < row["mean bound"] for row in rows if row["step"] == 1)
