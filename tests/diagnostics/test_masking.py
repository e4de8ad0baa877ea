"""Models that mask their gradients, against the bare model that each of them wraps."""

import pytest
import torch
from torch import nn

import jostle
from benchmarks.masking import CURABLE, HARD, after, before
from tests.checks import assert_backed, codes
from tests.models.awkward import Around

EPS = 32 / 255


@pytest.fixture(scope="module")
def digits(digits):
    model, x, y = digits
    return model, x[:60], y[:60]


@pytest.fixture(scope="module")
def bare(digits):
    model, x, y = digits
    return jostle.evaluate(model, (x, y), eps=EPS)


def quick(model, x, y, **options):
    return jostle.evaluate(model, (x, y), eps=EPS, effort="quick", **options)


def test_a_sound_model_raises_no_warning(bare):
    assert not codes(bare)
    assert 0.2 < bare.robust_accuracy < bare.clean_accuracy - 0.2


@pytest.mark.parametrize(
    ("name", "effort"),
    [(name, "quick") for name in CURABLE]
    + [(name, "default") for name in ("sharp softmax", "reversed gradient", "shattered")],
)
def test_a_curable_mask_is_seen_through_and_named(digits, bare, name, effort):
    model, x, y = digits
    wrap, code = CURABLE[name]
    result = jostle.evaluate(wrap(model), (x, y), eps=EPS, effort=effort)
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
    result = quick(CURABLE[name][0](model), x[chosen], y[chosen])
    assert result.verdicts == ("survived", bare.verdicts[chosen[1]])
    assert CURABLE[name][1] in codes(result)


@pytest.mark.parametrize("name", [name for name in HARD if "noise" not in name])
def test_the_bare_models_examples_do_no_better(digits, bare, name):
    model, x, y = digits[0], digits[1][:20], digits[2][:20]
    wrapped = HARD[name](model)
    effort = "default" if name.startswith("top") else "quick"
    result = jostle.evaluate(wrapped, (x, y), eps=EPS, effort=effort, max_passes=20_000)
    left = (wrapped(x).argmax(1) == y) & (wrapped(bare.adversarial[:20]).argmax(1) == y)
    assert result.survivors.sum() <= left.sum()


def test_a_model_that_depends_on_its_batch_is_unreliable(digits):
    model, x, y = digits
    dependent = nn.Sequential(model, nn.BatchNorm1d(10, track_running_stats=False)).eval()
    centred = after(lambda z: z - z.mean(0))(model)
    for wrapped in (dependent, centred):
        result = quick(wrapped, x, y)
        assert "batch-dependent" in codes(result)
        assert not result.reliable


def opaque(model, step):
    """No layers, so there is nowhere to pick up a gradient."""
    w1, b1, w2, b2 = (p.detach() for p in model.parameters())
    return lambda x: (step(x).flatten(1) @ w1.T + b1).relu() @ w2.T + b2


def opaque_module(model, step):
    """Its weights keep it from being taken for a black box."""
    function = opaque(model, step)
    return Around(nn.ParameterList(model.parameters()), lambda own, x: function(x))


def test_rounding_is_seen_through_without_layers(digits, bare):
    model, x, y = digits
    result = quick(opaque(model, lambda x: (x * 255).round() / 255), x, y)
    assert abs(result.survivors.sum() - bare.survivors.sum()) <= 1


@pytest.mark.parametrize(
    "step",
    [torch.Tensor.detach, lambda x: x.detach() + 0 * x, lambda x: 2 * x.detach() - x],
    ids=["missing", "zero", "reversed"],
)
def test_detach_is_seen_through_without_layers(digits, bare, step):
    model, x, y = digits
    result = quick(opaque(model, step), x, y)
    assert result.survivors.equal(bare.survivors)
    assert result.reliable


def top_logits(model, count):
    return lambda x: (z := model(x)).masked_fill(z < z.topk(count).values[:, -1:], -100)


def through_numpy(x):
    return torch.from_numpy(x.detach().numpy().copy())


INCURABLE = {
    "missing-gradients": through_numpy,
    "zero-gradients": lambda x: through_numpy(x) + 0 * x,
    "gradient-free-gains": lambda x: 2 * through_numpy(x) - x,
}


@pytest.mark.parametrize("code", INCURABLE)
def test_what_cannot_be_cured_is_named_and_a_surrogate_helps(digits, bare, code):
    model, x, y = digits[0], digits[1][:20], digits[2][:20]
    masked = opaque_module(model, INCURABLE[code])
    result, helped = quick(masked, x, y), quick(masked, x, y, surrogate=model)
    assert code in codes(result)
    assert not result.reliable
    assert helped.survivors.equal(bare.survivors[:20])
    assert helped.reliable


@pytest.mark.parametrize(
    ("code", "limit"), [("zero-gradients", 20_000), ("gradient-free-gains", 80_000)]
)
def test_where_gradients_fail_the_default_goes_on_without_them(digits, bare, code, limit):
    """The limit spares the test the longest searches."""
    model, x, y = digits[0], digits[1][:20], digits[2][:20]
    result = jostle.evaluate(opaque(model, INCURABLE[code]), (x, y), eps=EPS, max_passes=limit)
    assert result.survivors.sum() <= bare.survivors[:20].sum() + 2
    if code == "zero-gradients":
        assert result.backward_passes < result.forward_passes / 3


@pytest.mark.parametrize("count", [1, 2])
def test_logits_that_are_cut_off_are_named(digits, count):
    model, x, y = digits
    result = quick(top_logits(opaque(model, torch.clone), count), x[:10], y[:10])
    assert "hidden-logits" in codes(result)
    assert not result.reliable


def test_a_branch_that_smoothing_cannot_follow_keeps_its_own_gradient(digits, bare):
    model, x, y = digits

    def with_a_rare_fft(x):
        return model(torch.fft.irfft(torch.fft.rfft(x)) if len(x) > 20 else x)

    assert quick(with_a_rare_fft, x, y).survivors.equal(bare.survivors)


def test_a_figure_of_zero_cannot_be_too_high(digits):
    model, x, y = digits
    result = jostle.evaluate(opaque_module(model, through_numpy), (x[:10], y[:10]), eps=0.9)
    assert "missing-gradients" in codes(result)
    assert (result.robust_accuracy, result.reliable) == (0, True)


def test_one_odd_sample_does_not_make_a_figure_unreliable(digits):
    model, x, y = digits
    model = opaque(model, torch.clone)

    def dead_on_the_first(z):
        odd = ((z - x[0]).abs().flatten(1).amax(1) <= 1.01 * EPS).detach().numpy()
        return model(z).masked_fill(torch.from_numpy(odd)[:, None], 0) + torch.eye(10)[y[0]] * 1e-3

    result = quick(dead_on_the_first, x, y)
    assert "zero-gradients" in codes(result)
    assert result.reliable


def test_a_surrogate_supplies_gradients_but_no_verdicts(digits):
    model, x, y = digits
    shifted = before(lambda x: (x - 0.5) * 2 + 0.5)(model)
    result = quick(model, x, y, surrogate=shifted)
    assert_backed(result, model, x, y, EPS)
