"""Faster reads never change what counts as broken, and give way where they do not work."""

import copy
from functools import partial
from itertools import cycle

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import jostle
from jostle.attacks import pgd
from jostle.evaluation.phases import speed
from jostle.models.gradients import Smoothed, trial_read
from jostle.search.efforts import plan_for
from tests.checks import assert_backed, codes, evaluate_with

EPS = 0.12


@pytest.fixture(scope="module")
def plain(digits):
    model, x, y = digits
    return jostle.evaluate(model, (x, y), eps=EPS, effort="quick")


@pytest.fixture
def always_faster(monkeypatch):
    times = cycle([2.0, 1.0])
    monkeypatch.setattr(speed, "seconds_to_read", lambda *_: next(times))


@pytest.fixture
def graphs(monkeypatch):
    """The batch size of each compiled graph. Generating machine code would take minutes."""
    sizes = []

    def backend(graph, inputs):
        sizes.append(next(len(t) for t in inputs if t.shape[1:] == (1, 8, 8)))
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    return sizes


def why_plain(result):
    return " ".join(warning for warning in result.warnings if warning.code == "plain-path")


def assert_as_good(result, plain, model, digits):
    assert abs(result.survivors.sum() - plain.survivors.sum()) <= 1
    assert codes(result) <= {"plain-path"}
    assert_backed(result, model, *digits[1:], EPS)


@pytest.mark.parametrize("options", [["half"], ["compile", "half"]], ids="+".join)
def test_a_shortcut_is_used_and_keeps_the_verdicts(digits, plain, always_faster, graphs, options):
    model, x, y = digits
    result = jostle.evaluate(model, (x, y), eps=EPS, **dict.fromkeys(options, True))
    assert result.settings["shortcuts"] == options
    assert not why_plain(result)
    assert_as_good(result, plain, model, digits)
    assert bool(graphs) == ("compile" in options)
    assert set(graphs) <= {8, 32, 128}
    assert len(graphs) <= 3 * len(options)


def test_the_clock_warns_and_decides_nothing(digits, monkeypatch):
    model, x, y = digits

    def timed(*seconds):
        times = cycle(seconds)
        monkeypatch.setattr(speed, "seconds_to_read", lambda *_: next(times))
        return jostle.evaluate(model, (x, y), eps=EPS, half=True, effort="quick")

    faster, slower, hopeless = timed(2.0, 1.0), timed(1.0, 1.5), timed(1.0, 9.0)
    assert not codes(faster)
    for result, factor in ((slower, 1.5), (hopeless, 9.0)):
        (warning,) = (one for one in result.warnings if one.code == "slower-option")
        assert f"{factor} times as long" in warning
        assert result.settings["shortcuts"] == ["half"]
        assert result.adversarial.equal(faster.adversarial)
        assert result.forward_passes == faster.forward_passes


def test_a_compiled_backward_pass_leaves_the_weights_out(digits, always_faster, monkeypatch):
    wanted = []

    def backend(graph, inputs):
        wanted.extend(tuple(tensor.shape[1:]) for tensor in inputs if tensor.requires_grad)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    model, x, y = digits
    jostle.evaluate(model, (x[:10], y[:10]), eps=EPS, compile=True, effort="quick")
    assert set(wanted) == {(1, 8, 8)}
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("rows", [range(1000), range(33)], ids=["at once", "on small batches"])
def test_a_model_that_will_not_compile_says_so(digits, plain, always_faster, graphs, rows):
    model, x, y = digits

    def branching(x):
        if len(x) <= rows[-1] and x.sum() < 0:
            raise AssertionError
        return model(x)

    result = jostle.evaluate(branching, (x, y), eps=EPS, compile=True, effort="quick")
    assert "compile (" in why_plain(result)
    assert result.settings["shortcuts"] == []
    assert_as_good(result, plain, model, digits)


@pytest.mark.parametrize("when", ["always", "once attacked"])
def test_a_model_that_overflows_says_so(digits, plain, always_faster, when):
    model, x, y = digits

    def overflowing(x):
        off_grid = ((x * 255 - (x * 255).round()).abs().flatten(1).amax(1) > 0.01).detach()
        scale = (1 + 2.0**20 * (off_grid | (when == "always"))).view(-1, 1)
        hidden = model[1](x.flatten(1)).relu().float() * scale
        return nn.functional.linear(hidden, model[3].weight) / scale + model[3].bias

    def apart(situation):
        """A short stage that shares its calls with a longer one does not run in half precision."""
        return plan_for(situation).with_settings(width=1)

    result = evaluate_with(apart, overflowing, (x, y), EPS, half=True, effort="quick")
    assert "half (it overflows)" in why_plain(result)
    assert_as_good(result, plain, overflowing, digits)


def test_a_backward_pass_that_will_not_compile_says_so(digits, plain, always_faster, monkeypatch):
    def fail(_):
        raise RuntimeError("no kernel")

    def run(*inputs, graph):
        (logits,) = graph(*inputs)
        if len(logits) < 128:
            logits.register_hook(fail)
        return (logits,)

    backend = lambda graph, _: partial(run, graph=graph)  # noqa: E731
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    model, x, y = digits
    result = jostle.evaluate(model, (x, y), eps=EPS, compile=True, effort="quick")
    assert "no kernel" in why_plain(result)
    assert_as_good(result, plain, model, digits)


@pytest.mark.parametrize("ending", [partial(torch.softmax, dim=1), torch.Tensor.detach])
def test_a_model_that_needs_special_care_takes_no_shortcut(digits, always_faster, ending):
    model, x, y = digits
    data = x[:10], y[:10]
    result = jostle.evaluate(lambda x: ending(model(x)), data, eps=EPS, half=True, effort="quick")
    assert "special care" in why_plain(result)


class Swish(torch.autograd.Function):
    """As in RobustBench's WideResNets."""

    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * z.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        gate = (z := ctx.saved_tensors[0]).sigmoid()
        return gradient * gate * (1 + z * (1 - gate))


class Masking(Swish):
    @staticmethod
    def backward(ctx, gradient):
        return gradient * (100 * ctx.saved_tensors[0]).sin()


def searched_with(unit, digits, monkeypatch, eps):
    """The result, and the way in which its search took gradients."""
    (_, first, _, last), x, _ = digits
    ways = []

    def net(x):
        return unit(x.flatten(1) @ first.weight.T + first.bias) @ last.weight.T

    monkeypatch.setattr(speed, "try_shortcuts", lambda run, *_: ways.append(run.gradients.backward))
    result = jostle.evaluate(net, (x[:20], net(x[:20]).argmax(1)), eps=eps, effort="quick")
    return result, ways[0]


@pytest.mark.parametrize(
    ("unit", "eps", "smoothed"),
    [
        (nn.SiLU(), 0.01, False),
        (nn.GELU(), 0.01, False),
        (Swish.apply, 0.01, False),
        (lambda z: nn.functional.gelu(30 * z), 0.03, True),
        (lambda z: (30 * z).tanh(), 0.03, True),
        (nn.ReLU(), 1e-6, True),
        (nn.LeakyReLU(), 0.01, True),
        (lambda z: (50 * z).round().tanh(), 1e-4, True),
        (Masking.apply, 0.01, True),
    ],
)
def test_smoothing_is_left_out_where_it_changes_little(digits, monkeypatch, unit, eps, smoothed):
    result, way = searched_with(unit, digits, monkeypatch, eps)
    assert isinstance(way, Smoothed) == smoothed
    assert "no-smoothing" not in codes(result)


@pytest.mark.parametrize(("unit", "always"), [(Swish, False), (Masking, True)])
def test_a_custom_backward_pass_is_trusted_only_if_it_is_right(digits, monkeypatch, unit, always):
    """A ReLU keeps the model smoothed. A read without softness is traced only past a cut."""
    traced = []

    def watched(z):
        traced.append(is_in_torch_dispatch_mode())
        return unit.apply(z).relu()

    _, way = searched_with(watched, digits, monkeypatch, 0.1)
    trial_read(way, digits[1][:2])
    assert isinstance(way, Smoothed)
    assert traced[-1] == always


class Convolved(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.convolution, self.head = nn.Conv2d(3, 4, 3), nn.Linear(64, 5)
        self.flatten, self.layouts = flatten, set()

    def forward(self, x):
        self.layouts.add((x.is_contiguous(), len(x) > 2, x.requires_grad))
        return self.head(self.flatten(self.convolution(x).relu()))


@pytest.mark.parametrize(
    ("flatten", "used"),
    [
        (lambda h: h.flatten(1), True),
        (lambda h: h.flatten(1) + 0.005 * h.as_strided((len(h), 64), (64, 1)), False),
        (lambda h: h.as_strided((len(h), 64), (64, 1)), False),
    ],
    ids=["any layout", "misreads slightly", "misreads"],
)
def test_channels_last_is_used_only_where_it_gives_the_same(flatten, used):
    model = Convolved(flatten).eval()
    x = torch.rand(60, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    y = model(x).argmax(1)
    result = jostle.evaluate(model, (x, y), eps=0.02, effort="quick")
    assert result.settings["shortcuts"] == ["channels-last"] * used
    assert_backed(result, model, x, y, 0.02)
    expected = pgd(steps=10)(model, x, y, eps=0.02, batch_size=1)
    model.layouts.clear()
    found = pgd(steps=10)(model, x, y, eps=0.02)
    assert ((False, True, True) in model.layouts) == used
    assert found.is_contiguous()
    assert (found == expected).float().mean() > 0.99


@pytest.mark.parametrize("least_rows", [1, 9], ids=["always", "on a branch"])
def test_a_model_that_fails_on_channels_last_gets_the_usual_layout(least_rows):
    plain = Convolved(lambda h: h.flatten(1)).eval()
    model = Convolved(lambda h: h.view(len(h), -1) if len(h) >= least_rows else h.flatten(1)).eval()
    x = torch.rand(60, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    data = x, model(x).argmax(1)
    result = jostle.evaluate(model, data, eps=0.02, effort="quick")
    assert result.settings["shortcuts"] == ["channels-last"] * (least_rows > 1)
    assert result.verdicts == jostle.evaluate(plain, data, eps=0.02, effort="quick").verdicts
    found, expected = (pgd(steps=10)(net, *data, eps=0.02) for net in (model, plain))
    assert (found == expected).float().mean() > 0.99


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_shortcuts_on_a_gpu_keep_the_verdicts(digits, plain, always_faster):
    model, x, y = digits
    on_gpu = copy.deepcopy(model).cuda()
    result = jostle.evaluate(on_gpu, (x, y), eps=EPS, compile=True, half=True)
    assert result.settings["shortcuts"][:2] == ["compile", "half"]
    assert_as_good(result, plain, model, digits)
