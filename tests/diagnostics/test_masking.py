import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import jostle
from benchmarks.masking import CURABLE, HARD, after, before
from jostle.evaluation import search
from tests.checks import assert_backed, codes

EPS = 32 / 255


@pytest.fixture(scope="module")
def bare(digits):
    model, x, y = digits
    return jostle.evaluate(model, (x, y), eps=EPS)


@pytest.fixture
def small_budget(monkeypatch):
    """Keeps the gradient-free search on hopeless models short."""
    monkeypatch.setattr(search, "LEAST_BUDGET", 0)
    monkeypatch.setattr(search, "BUDGET_PER_SAMPLE", 150)


def test_a_sound_model_raises_no_warning(bare):
    assert not codes(bare)
    assert 0.2 < bare.robust_accuracy < bare.clean_accuracy - 0.2


@pytest.mark.parametrize("name", CURABLE)
def test_the_default_sees_through(digits, bare, name):
    model, x, y = digits
    wrap, code = CURABLE[name]
    result = jostle.evaluate(wrap(model), (x, y), eps=EPS)
    assert result.robust_accuracy == pytest.approx(bare.robust_accuracy, abs=0.0101)
    assert codes(result) == {code} - {None}
    assert result.reliable
    assert_backed(result, wrap(model), x, y, EPS)


@pytest.mark.parametrize("name", ["softmax", "rounding", "no_grad step", "shattered"])
def test_the_checks_do_not_shrink_with_the_set(digits, bare, name):
    model, x, y = digits
    chosen = [
        bare.verdicts.index("survived"),
        int(bare.margins.where(bare.margins < -1, -99).argmax()),
    ]
    result = jostle.evaluate(CURABLE[name][0](model), (x[chosen], y[chosen]), eps=EPS)
    assert result.verdicts == ("survived", bare.verdicts[chosen[1]])
    assert CURABLE[name][1] in codes(result)


@pytest.mark.parametrize("name", HARD)
def test_the_default_sees_through_or_says_that_it_cannot(digits, bare, name, small_budget):
    model, x, y = digits
    result = jostle.evaluate(HARD[name](model), (x, y), eps=EPS)
    assert result.robust_accuracy <= bare.robust_accuracy + 0.0101 or not result.reliable


def test_a_random_model_is_judged_by_most_of_many_draws(digits, bare):
    model, x, y = digits
    noisy = HARD["output noise"](model)
    result = jostle.evaluate(noisy, (x, y), eps=EPS, effort="quick")
    assert codes(result) >= {"random-outputs"}
    assert result.robust_accuracy == pytest.approx(bare.robust_accuracy, abs=0.05)
    broken = torch.tensor([verdict == "broken" for verdict in result.verdicts])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        wrong = torch.stack([noisy(result.adversarial).argmax(1) != y for _ in range(200)])
    assert wrong.float().mean(0)[broken].min() > 0.3  # no single lucky draw


def test_a_model_that_depends_on_its_batch_is_unreliable(digits):
    model, x, y = digits
    dependent = nn.Sequential(model, nn.BatchNorm1d(10, track_running_stats=False)).eval()
    centred = after(lambda z: z - z.mean(0))(model)
    for wrapped in (dependent, centred):
        result = jostle.evaluate(wrapped, (x, y), eps=EPS, effort="quick")
        assert "batch-dependent" in codes(result)
        assert not result.reliable


def opaque(model, step):
    """No layers, so there is nowhere to pick up a gradient."""
    w1, b1, w2, b2 = (p.detach() for p in model.parameters())
    return lambda x: (step(x).flatten(1) @ w1.T + b1).relu() @ w2.T + b2


def test_rounding_is_seen_through_without_layers(digits, bare):
    model, x, y = digits
    result = jostle.evaluate(opaque(model, lambda x: (x * 255).round() / 255), (x, y), eps=EPS)
    assert result.robust_accuracy == pytest.approx(bare.robust_accuracy, abs=0.0101)


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (torch.Tensor.detach, {"missing-gradients"}),
        (lambda x: x.detach() + 0 * x, {"zero-gradients", "unbounded-survivors"}),
        (lambda x: 2 * x.detach() - x, {"gradient-free-wins", "unbounded-survivors"}),
    ],
    ids=["missing", "zero", "reversed"],
)
def test_what_cannot_be_cured_is_unreliable_until_given_a_surrogate(digits, bare, step, named):
    model, x, y = digits
    x, y, expected = x[:30], y[:30], bare.survivors[:30]
    result = jostle.evaluate(opaque(model, step), (x, y), eps=EPS)
    assert codes(result) >= named
    assert not result.reliable
    assert result.survivors.sum() <= expected.sum() + 5  # gradient-free search does most of it
    helped = jostle.evaluate(opaque(model, step), (x, y), eps=EPS, surrogate=model)
    assert helped.survivors.equal(expected)
    assert helped.reliable


@pytest.mark.parametrize(
    ("wrap", "code"),
    [
        (lambda model: torch.inference_mode()(lambda x: model(x)), "missing-gradients"),
        (lambda model: lambda x: checkpoint(model, x, use_reentrant=True), "backward-failed"),
        (HARD["top 1"], "hidden-logits"),
        (HARD["top 2"], "hidden-logits"),
    ],
    ids=["inference mode", "reentrant checkpoint", "top 1", "top 2"],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_the_cause_is_named_even_at_quick_effort(digits, wrap, code):
    model, x, y = digits
    result = jostle.evaluate(wrap(model), (x[:10], y[:10]), eps=EPS, effort="quick")
    assert code in codes(result)
    assert not result.reliable


def test_a_surrogate_supplies_gradients_but_no_verdicts(digits):
    model, x, y = digits
    shifted = before(lambda x: (x - 0.5) * 2 + 0.5)(model)
    result = jostle.evaluate(model, (x, y), eps=EPS, surrogate=shifted, effort="quick")
    assert_backed(result, model, x, y, EPS)
