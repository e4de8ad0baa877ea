import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import softmax

EPS = 0.05
ACCURACY = "robust accuracy (%)"
UNBROKEN = "untargeted, not yet broken"


def accuracies(rows):
    return {row["attack"]: row[ACCURACY] for row in rows}


@pytest.mark.filterwarnings("ignore:AutoAttack .few-classes")
def test_every_loss_and_autoattack_reach_the_exact_worst_case(studies, binary):
    flags = ("--eps", 0.15, "--steps", 5, "--autoattack-limit", 2)
    studies.run("tmifpe-losses", *binary.flags, *flags)
    names = ("APGD-CE", "CE", "C&W", "DLR", "MIFPE", "T-MIFPE")
    assert accuracies(studies.table("accuracy")) == dict.fromkeys(
        names, binary.exact_accuracy(0.15)
    )
    assert accuracies(studies.table("autoattack")) == dict.fromkeys(
        (*names, "T-MIFPE and AutoAttack", "AutoAttack"), binary.exact_accuracy(0.15, count=2)
    )


@pytest.mark.usefixtures("no_figures")
def test_cross_entropy_fails_on_a_confident_model(studies, binary, monkeypatch):
    monkeypatch.setenv("GAIN", "1e4")
    flags = ("--eps", 0.2, "--norm", "L2", "--schedule", "linear", "--autoattack-limit", 0)
    studies.run("tmifpe-losses", *binary.flags, *flags, "--steps", 20)
    rows = {row["attack"]: row for row in studies.table("accuracy")}
    assert rows["T-MIFPE"][ACCURACY] == binary.exact_accuracy(0.2, "L2")
    assert rows["CE"]["T-MIFPE against it high"] < 0
    assert not list(studies.out.glob("*autoattack*"))


def test_targeted_runs_reach_the_exact_worst_case(studies, fourway):
    flags = ("--eps", EPS, "--steps", 5, "--autoattack-limit", 0)
    assert "3 × 5 targeted" in studies.run("tmifpe-targeted", *fourway.flags, *flags).stdout
    assert accuracies(studies.table("accuracy"))["T-MIFPE"] == fourway.exact_accuracy(EPS)


def test_the_bounds_and_values_of_the_best_scale(studies, fourway):
    studies.run("tmifpe-scale", *fourway.flags)
    bounds = {row["classes"]: list(row.values())[1:] for row in studies.table("bounds")}
    assert bounds[10] == pytest.approx([0.3211, 5.0353, 2.101], abs=4e-4)
    assert bounds[100] == pytest.approx([0.2822, 7.9053, 3.629], abs=4e-4)
    assert bounds[1000] == pytest.approx([0.2788, 10.5108, 5.421], abs=5e-4)

    def best(z):
        z = np.sort(z)[::-1]
        gain = lambda t: -t * softmax(t * z / (z[0] - z[1]))[1:].sum()  # noqa: E731
        return minimize_scalar(gain, bounds=(0.3, 3)).x

    logits = fourway.model(fourway.x).detach().double()
    wanted = [best(z) for z in logits[logits.argmax(1) == fourway.y].numpy()]
    values = {row["measure"]: row["value"] for row in studies.table("values")}
    assert values["least t*"] == pytest.approx(min(wanted), abs=1e-3)
    assert values["largest t*"] == pytest.approx(max(wanted), abs=1e-3)


def test_the_error_bound_on_the_papers_logits(studies):
    studies.run("tmifpe-bound")
    rows = {(row["scenario"], row["precision"]): row for row in studies.table("error")}
    assert len(rows) == 12
    for precision, limit in (("16-bit", 16.6355), ("32-bit", 103.2789), ("64-bit", 744.4401)):
        assert rows[UNBROKEN, precision]["t*"] == pytest.approx(1.2784645)
        assert rows["targeted, not yet reached", precision]["t*"] == pytest.approx(limit, abs=1e-4)
        broken = rows["untargeted, broken", precision]["t*"]
        assert broken == pytest.approx(limit * 2.2 / 2.3, abs=1e-4)
    z = np.array([2.5, -1.3, 0.8, 3.8, -0.9, 1.7, -2.1, 3.6, 0.4, -1.5])
    assert rows[UNBROKEN, "32-bit"]["CE"] == pytest.approx(2**-23 / (1 - softmax(z)[3]))
    assert rows[UNBROKEN, "16-bit"]["MIFPE"] == pytest.approx(2**-10 / 5 / (1 - softmax(5 * z)[3]))


def test_the_measured_error_is_near_machine_epsilon(studies, fourway):
    studies.run("tmifpe-error", *fourway.flags, "--eps", 0.1)
    rows = studies.table("error")
    assert len(rows) == 4 * 3 * 3
    for row in rows:
        dtype = getattr(torch, f"float{row['precision'][:2]}")
        least = 0 if dtype is torch.float64 else 0.01
        assert least <= row["median error"] / torch.finfo(dtype).eps < 20, row


@pytest.mark.usefixtures("no_figures")
def test_the_gradient_is_lost_where_the_rivals_share_underflows(studies, binary, monkeypatch):
    monkeypatch.setenv("GAIN", "100")
    studies.run("tmifpe-error", *binary.flags, "--eps", 1e-6)
    rows = {(r["scenario"], r["precision"], r["loss"]): r for r in studies.table("error")}
    logits = 100 * binary.model(binary.x).detach()
    gaps = logits[logits.argmax(1) == binary.y].diff().abs()
    lost = 100 * float((gaps > 150 * math.log(2)).double().mean())
    assert 20 < lost < 90
    assert rows[UNBROKEN, "32-bit", "CE"]["lost (%)"] == pytest.approx(lost)
    assert rows[UNBROKEN, "32-bit", "T-MIFPE"]["90th percentile"] < 1e-6
    assert not any(scenario == "untargeted, broken" for scenario, *_ in rows)
