"""The checks on random survivors, on models whose scores say nothing of what can be broken."""

import json

import pytest
import torch
from rich.console import Console

import jostle
from jostle.report.terminal import print_summary
from tests.checks import assert_backed
from tests.linear import linear_case

EPS, WIDE = 0.1, 40


def cliff_data(count, every):
    x = torch.full((count, WIDE), 0.5)
    x[:, -2], x[::every, -1] = torch.linspace(0, 1, count), 1.0
    return x, torch.zeros(count, dtype=torch.int64)


def steps_down(x):
    """A gentle slope that ends, many steps on, in a cliff if the last feature is high.

    The feature before it sets the margin. Class 2 is never the answer.
    """
    goal = 0.5 + EPS * torch.linspace(-0.9, 0.9, WIDE - 2)
    away = (x[:, :-2] - goal).abs().mean(1) / EPS
    bump = 400 * (0.15 - away).relu() * (x[:, -1].detach() > 0.75)
    return torch.stack([0 * away, bump - 0.05 * away - 1 - x[:, -2].detach(), 0 * away - 9], 1)


def test_samples_anywhere_in_the_ranking_are_found_under_another_goal():
    x, y = cliff_data(200, every=25)
    x[0, -1] = 0.5
    result = jostle.evaluate(steps_down, (x, y), eps=EPS, targets=1, reject=2)
    assert result.survivors.equal(x[:, -1] < 1)
    assert (result.check.broken, result.reliable) == (0, True)


def test_a_sample_alone_is_broken_as_in_company():
    x, y = cliff_data(100, every=10)
    together = jostle.evaluate(steps_down, (x, y), eps=EPS)
    alone = jostle.evaluate(steps_down, (x[90:91], y[90:91]), eps=EPS)
    assert alone.verdicts == together.verdicts[90:91] == ("broken",)


def test_a_box_of_few_features_is_searched_densely():
    def pocket(x):
        """Wrong in 0.3 % of the box, which no gradient shows and the slope leads away from."""
        inside = torch.from_numpy((abs(x.detach().numpy() - 0.45) < 0.015).all(1))
        return torch.stack([0 * inside, 0.1 * x.sum(1) - 1 + 2 * inside], 1)

    result = jostle.evaluate(pocket, (torch.full((1, 3), 0.5), torch.tensor([0])), eps=EPS)
    assert result.verdicts == ("broken",)


@pytest.mark.usefixtures("short_square")
@pytest.mark.parametrize(
    "threat",
    [
        {"eps": 0.3, "norm": "L2"},
        {"eps": 0.2, "norm": "L1"},
        {"eps": 1, "norm": "L0"},
        {"patch": 1},
        {"eps": 4 / 255, "eight_bit": True},
    ],
    ids=str,
)
def test_every_threat_is_checked(digits, threat):
    model, x, y = digits
    result = jostle.evaluate(model, (x[:60], y[:60]), **threat)
    assert "10-step RGD on T-MIFPE" in result.check.attack
    assert result.check.checked > 0
    assert result.check.bound <= 0.01


def test_the_ten_step_attack_finds_no_more_than_the_bound(digits):
    model, x, y = digits
    result = jostle.evaluate(model, (x, y), eps=0.06)
    left = x[result.survivors], y[result.survivors]
    fallen = model(jostle.Attack()(model, *left, eps=0.06)).argmax(1) != left[1]
    assert fallen.sum() <= result.check.bound * len(x)
    assert_backed(result, model, x, y, 0.06)


def test_the_check_is_in_every_report(tmp_path):
    model, x, y = linear_case(count=600, shape=(40,))
    result = jostle.evaluate(model, (x, y), eps=0.01, out=tmp_path)
    assert 0 < result.check.bound <= 0.01
    claim = f"would lower the figure by at most {100 * result.check.bound:.2f} points"
    console = Console(record=True, width=1000)
    print_summary(result, console)
    for text in (result.methods, console.export_text(), (tmp_path / "report.html").read_text()):
        assert claim in text
        assert result.check.attack in text
    assert json.loads((tmp_path / "result.json").read_text())["check"] == vars(result.check)
    assert jostle.load_result(tmp_path).check == result.check


def test_a_partial_result_claims_no_check(digits):
    model, x, y = digits
    result = jostle.evaluate(model, (x, y), eps=0.06, max_passes=4000)
    assert (result.complete, result.reliable, result.check) == (False, False, None)


def test_a_model_that_no_input_can_fool_is_reliable():
    """As where the inputs are the few parameters of a rotation, and no angle changes the class."""

    def turned(angles):
        return torch.stack([2 + angles.cos().prod(1), angles.sin().sum(1) / 4], 1)

    result = jostle.evaluate(turned, (torch.rand(20, 3), torch.zeros(20).long()), eps=0.1)
    assert (result.robust_accuracy, result.warnings) == (1, ())


def test_a_classifier_of_log_spectra_is_reliable():
    time, y = torch.arange(256) / 256, torch.arange(24) % 2
    x = 0.3 * torch.sin(2 * torch.pi * (24 + 56 * y[:, None]) * time) + 1e-3 * torch.randn(24, 256)

    def model(x):
        spectra = torch.stft(x, 32, window=torch.hann_window(32), return_complex=True)
        return (spectra.abs() + 1e-6).log().mean(2)[:, [3, 10]]

    result = jostle.evaluate(model, (x, y), eps=3e-4, bounds=(-1, 1))
    assert (result.robust_accuracy, result.reliable) == (1, True)
