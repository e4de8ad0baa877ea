"""Defences around an ordinary network, against PGD on that network with its iterates shown."""

import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate, one_hot

import jostle
from benchmarks.defences import DEFENCES, reference
from tests.checks import assert_backed, codes

EPS = 0.12


@pytest.fixture(scope="module")
def case(digits):
    model, x, y = digits
    return model, x[:30], y[:30], (x[30:], y[30:])


@pytest.fixture(scope="module")
def bare(case):
    model, x, y, _ = case
    return jostle.evaluate(model, (x, y), eps=EPS, effort="quick")


@pytest.mark.parametrize("name", DEFENCES)
def test_a_defence_does_not_raise_the_figure(case, name):
    net, x, y, training = case
    defended = DEFENCES[name](net, training)
    effort = "default" if name == "scrambled-scores" else "quick"  # its margins mislead
    result = jostle.evaluate(defended, (x, y), eps=EPS, effort=effort, max_passes=8000)
    assert result.survivors.sum() <= reference(net, defended, x, y, EPS).sum() + 1
    assert_backed(result, defended, x, y, EPS)


def label(logits, classes=10):
    """Through NumPy, so that no gradient can be traced."""
    return one_hot(torch.from_numpy(logits.detach().numpy().argmax(1)), classes).float()


class Parts(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return label(self.net[-1](self.net[:-1](x)) + 0)


def shifted_weights(net):
    """The same network for inputs that are normalised to [-1, 1]."""
    undo = nn.Conv2d(1, 1, 1)
    undo.load_state_dict({"weight": torch.full((1, 1, 1, 1), 0.5), "bias": torch.tensor([0.5])})
    inner = nn.Sequential(undo, net).eval()
    return lambda x: label(inner(2 * x - 1))


def in_a_larger_frame(net):
    inner = nn.Sequential(nn.AvgPool2d(2), net).eval()
    return lambda x: label(inner(interpolate(x, scale_factor=2.0).flip(-1).flip(-1)))


class Transposing(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x, scale=0.0):
        return self.net(scale * x.transpose(2, 3))


def transposed(net):
    """Without the keyword, the network would see nothing."""
    inner = Transposing(net).eval()
    return torch.no_grad()(lambda x: label(inner(x.transpose(2, 3) / 2, scale=2.0)))


WRAPPERS = {
    "normalised": shifted_weights,
    "resized": in_a_larger_frame,
    "no_grad": lambda net: torch.no_grad()(lambda x: label(net(x))),
    "inference mode": lambda net: torch.inference_mode()(lambda x: label(net(x))),
    "input through NumPy": lambda net: lambda x: label(net(torch.from_numpy(x.numpy()))),
    "stacked copies": lambda net: lambda x: label(net(x.repeat(3, 1, 1, 1))[-len(x) :]),
    "interleaved copies": lambda net: lambda x: label(net(x.repeat_interleave(3, 0))[::3]),
    "in parts": lambda net: lambda x: label(torch.cat([net(part) for part in x.split(7)])),
    "transposed without gradients": transposed,
    "by keyword": lambda net: lambda x: label(net(input=x)),
    "scripted": lambda net: (lambda inner: lambda x: label(inner(x)))(torch.jit.script(net)),
    "a further class": lambda net: lambda x: label(net(x), 11),
    "parts": lambda net: Parts(net).eval(),
    "forward": lambda net: lambda x: label(net.forward(x)),
}


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("name", WRAPPERS)
def test_the_network_is_found_however_it_is_called(case, bare, name):
    net, x, y, _ = case
    result = jostle.evaluate(WRAPPERS[name](net), (x, y), eps=EPS, effort="quick")
    assert result.survivors.equal(bare.survivors)
    assert "inner-network" in codes(result)
    assert result.reliable


@pytest.mark.parametrize(
    "call",
    [
        lambda net, x: net(x) / 3,
        lambda net, x: net(x).log_softmax(1),
        lambda net, x: torch.cat([net(part) for part in (1.1 * x).split(3)]),
    ],
)
def test_a_model_with_its_networks_margins_has_no_inner_network(case, call):
    net, x, y, _ = case
    result = jostle.evaluate(lambda x: call(net, x), (x, y), eps=EPS, effort="quick")
    assert "inner-network" not in codes(result)
