"""Gaussian noise on a linear model's margin, for which every chance has a closed form."""

import pytest
import torch

import jostle
from tests.checks import Counting, codes
from tests.linear import exact_margins, linear_case

EPS, SIGMA = 0.05, 0.1
MODEL, X, _ = linear_case(classes=2)
Y = MODEL(X).argmax(1)
WORST = exact_margins(MODEL, X, Y, EPS)


def noisy(x):
    return MODEL(x) + SIGMA / 2**0.5 * torch.randn(len(x), 2)


def chance_to_be_right(margins):
    return torch.special.ndtr(margins / SIGMA)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    return folder, jostle.evaluate(noisy, (X, Y), eps=EPS, out=folder, effort="quick")


def test_the_majority_verdicts_are_exact_and_reliable(run):
    result, decided = run[1], (chance_to_be_right(WORST) - 0.5).abs() > 0.15
    assert result.survivors[decided].equal(WORST[decided] > 0)
    assert "random-outputs" in codes(result)
    assert result.reliable


def test_a_close_vote_does_not_make_a_sample_robust(tmp_path):
    sigma = 2.0

    def model(x):
        return MODEL(x) + sigma * torch.randn(len(x), 2)

    result = jostle.evaluate(model, (X, Y), eps=EPS, effort="quick", out=tmp_path)
    decided = WORST.abs() > 0.15 * sigma
    assert result.survivors[decided].equal(WORST[decided] > 0)
    assert abs(result.survivors.sum() - (WORST > 0).sum()) <= 2
    assert not jostle.verify(tmp_path, model, (X, Y)).failed


def test_the_expected_accuracy_is_exact(run):
    folder, result = run
    expected = float(chance_to_be_right(WORST).mean())
    assert result.expected_accuracy == pytest.approx(expected, abs=0.025)
    assert jostle.load_result(folder).expected_accuracy == result.expected_accuracy


def test_every_example_holds_on_fresh_draws(run):
    folder, result = run
    broken = torch.tensor([verdict == "broken" for verdict in result.verdicts])
    margins = -jostle.parts.Margin()(MODEL(result.adversarial), Y)
    assert (chance_to_be_right(margins[broken]) < 0.5).all()
    assert not jostle.verify(folder, noisy, (X, Y)).failed


def test_the_final_vote_drops_an_example_that_won_by_luck():
    lucky = (X + EPS * 0.999 * torch.ones_like(X)).clamp(0, 1)
    votes = iter(range(10**6))

    def wrong_for_a_while(x):
        on_trial = len(x) == 1 and x.equal(lucky[:1]) and next(votes) < 16
        return -noisy(x) if on_trial else noisy(x)

    row = WORST.argmax()[None]
    lucky = lucky[row]
    options = {"eps": EPS, "examples": lucky, "effort": "none"}
    result = jostle.evaluate(wrong_for_a_while, (X[row], Y[row]), **options)
    assert result.history[1].robust_accuracy == 0
    assert result.verdicts == ("survived",)


@pytest.mark.parametrize("limit", [{"max_passes": 3000}, {"time_limit": 1e-6}])
def test_a_run_that_is_cut_short_still_has_its_vote(limit):
    result = jostle.evaluate(noisy, (X, Y), eps=EPS, **limit)
    assert not result.complete
    assert result.expected_accuracy >= float(chance_to_be_right(WORST).mean()) - 0.025


def test_smaller_radii_do_not_change_the_expected_accuracy(run):
    result = jostle.evaluate(noisy, (X, Y), eps=EPS, effort="quick", radii=[EPS / 2])
    assert result.expected_accuracy == pytest.approx(run[1].expected_accuracy, abs=0.025)


def test_noise_that_drowns_the_margins_is_named():
    def drowned(x):
        return MODEL(x) + 10 * torch.randn(len(x), 2)

    result = jostle.evaluate(drowned, (X, Y), eps=4 * EPS, effort="quick")
    assert "close-votes" in codes(result)
    assert not result.reliable


def test_draws_set_the_passes_for_each_gradient():
    def backward(draws):
        counting, attack = Counting(noisy), jostle.Attack(steps=2)
        options = {"eps": 1e-6, "attacks": [attack], "effort": "none", "draws": draws}
        jostle.evaluate(counting, (X[WORST > 1], Y[WORST > 1]), **options)
        return sum(counting.backwards)

    assert backward(6) == 3 * backward(2) > 0


@pytest.mark.parametrize("count", [1, 30])
def test_noise_behind_a_label_is_noticed(count):
    def label(x):
        return torch.nn.functional.one_hot(noisy(x).argmax(1), 2).float()

    rows = (WORST.abs() > 0.05).nonzero()[:count, 0]
    result = jostle.evaluate(label, (X[rows], Y[rows]), eps=EPS, effort="quick")
    assert "random-outputs" in codes(result)
    assert result.survivors.equal(WORST[rows] > 0)


def test_a_deterministic_model_has_no_expected_accuracy():
    assert jostle.evaluate(MODEL, (X, Y), eps=EPS, effort="quick").expected_accuracy is None
