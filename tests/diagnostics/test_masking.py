import pytest
import torch
from torch import nn

import jostle
from benchmarks.masking import CURABLE, HARD, after, before
from tests.checks import assert_backed, codes

EPS = 32 / 255


@pytest.fixture(scope="module")
def digits(digits):
    model, x, y = digits
    return model, x[:60], y[:60]


@pytest.fixture(scope="module")
def bare(digits):
    model, x, y = digits
    return jostle.evaluate(model, (x, y), eps=EPS)


def test_a_sound_model_raises_no_warning(bare):
    assert not codes(bare)
    assert 0.2 < bare.robust_accuracy < bare.clean_accuracy - 0.2


@pytest.mark.parametrize("name", CURABLE)
def test_the_default_sees_through(digits, bare, name):
    model, x, y = digits
    wrap, code = CURABLE[name]
    result = jostle.evaluate(wrap(model), (x, y), eps=EPS)
    assert abs(result.survivors.sum() - bare.survivors.sum()) <= 1
    assert codes(result) == {code} - {None}
    assert result.reliable
    assert_backed(result, wrap(model), x, y, EPS)


@pytest.mark.parametrize("name", ["softmax", "rounding", "no_grad step", "reversed gradient"])
def test_the_checks_do_not_shrink_with_the_set(digits, bare, name):
    model, x, y = digits
    chosen = [
        bare.verdicts.index("survived"),
        int(bare.margins.where(bare.margins < -1, -99).argmax()),
    ]
    result = jostle.evaluate(CURABLE[name][0](model), (x[chosen], y[chosen]), eps=EPS)
    assert result.verdicts == ("survived", bare.verdicts[chosen[1]])
    assert CURABLE[name][1] in codes(result)


@pytest.mark.parametrize("name", [name for name in HARD if "noise" not in name])
def test_the_bare_models_examples_do_no_better(digits, bare, name):
    model, x, y = digits[0], digits[1][:20], digits[2][:20]
    wrapped = HARD[name](model)
    result = jostle.evaluate(wrapped, (x, y), eps=EPS, max_passes=20_000)
    left = (wrapped(x).argmax(1) == y) & (wrapped(bare.adversarial[:20]).argmax(1) == y)
    assert result.survivors.sum() <= left.sum()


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
    assert abs(result.survivors.sum() - bare.survivors.sum()) <= 1


@pytest.mark.parametrize(
    "step",
    [torch.Tensor.detach, lambda x: x.detach() + 0 * x, lambda x: 2 * x.detach() - x],
    ids=["missing", "zero", "reversed"],
)
def test_detach_is_seen_through_without_layers(digits, bare, step):
    model, x, y = digits
    result = jostle.evaluate(opaque(model, step), (x, y), eps=EPS)
    assert result.survivors.equal(bare.survivors)
    assert result.reliable


def top_logits(model, count):
    return lambda x: (z := model(x)).masked_fill(z < z.topk(count).values[:, -1:], -100)


def through_numpy(x):
    return torch.from_numpy(x.detach().numpy().copy())


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (through_numpy, {"missing-gradients"}),
        (lambda x: through_numpy(x) + 0 * x, {"zero-gradients"}),
        (lambda x: 2 * through_numpy(x) - x, {"gradient-free-gains"}),
    ],
    ids=["missing", "zero", "reversed"],
)
def test_what_cannot_be_cured_gets_all_of_square_and_is_unreliable(digits, bare, step, named):
    model, x, y = digits
    x, y, expected = x[:20], y[:20], bare.survivors[:20]
    result = jostle.evaluate(opaque(model, step), (x, y), eps=EPS)
    assert codes(result) >= named
    assert not result.reliable
    assert "Square" in {point.stage for point in result.history}
    assert result.survivors.sum() <= expected.sum() + 2
    if "zero-gradients" in named:
        assert result.backward_passes < result.forward_passes / 3
    helped = jostle.evaluate(opaque(model, step), (x, y), eps=EPS, surrogate=model)
    assert helped.survivors.equal(expected)
    assert helped.reliable


@pytest.mark.parametrize(
    ("wrap", "code"),
    [
        (lambda model: opaque(model, through_numpy), "missing-gradients"),
        (lambda model: opaque(model, lambda x: 2 * through_numpy(x) - x), "gradient-free-gains"),
        (lambda model: top_logits(opaque(model, torch.clone), 1), "hidden-logits"),
        (lambda model: top_logits(opaque(model, torch.clone), 2), "hidden-logits"),
    ],
    ids=["missing", "reversed", "top 1", "top 2"],
)
def test_the_cause_is_named_even_at_quick_effort(digits, wrap, code):
    model, x, y = digits
    result = jostle.evaluate(wrap(model), (x[:10], y[:10]), eps=EPS, effort="quick")
    assert code in codes(result)
    assert not result.reliable


def test_a_branch_that_smoothing_cannot_follow_keeps_its_own_gradient(digits, bare):
    model, x, y = digits

    def with_a_rare_fft(x):
        return model(torch.fft.irfft(torch.fft.rfft(x)) if len(x) > 20 else x)

    assert jostle.evaluate(with_a_rare_fft, (x, y), eps=EPS).survivors.equal(bare.survivors)


def test_a_figure_of_zero_cannot_be_too_high(digits):
    model, x, y = digits
    result = jostle.evaluate(opaque(model, through_numpy), (x[:10], y[:10]), eps=0.9)
    assert "missing-gradients" in codes(result)
    assert (result.robust_accuracy, result.reliable) == (0, True)


def test_one_odd_sample_does_not_make_a_figure_unreliable(digits):
    model, x, y = digits

    model = opaque(model, torch.clone)

    def dead_on_the_first(z):
        odd = ((z - x[0]).abs().flatten(1).amax(1) <= 1.01 * EPS).detach().numpy()
        return model(z).masked_fill(torch.from_numpy(odd)[:, None], 0) + torch.eye(10)[y[0]] * 1e-3

    result = jostle.evaluate(dead_on_the_first, (x, y), eps=EPS)
    assert "zero-gradients" in codes(result)
    assert result.reliable


def test_a_surrogate_supplies_gradients_but_no_verdicts(digits):
    model, x, y = digits
    shifted = before(lambda x: (x - 0.5) * 2 + 0.5)(model)
    result = jostle.evaluate(model, (x, y), eps=EPS, surrogate=shifted, effort="quick")
    assert_backed(result, model, x, y, EPS)
