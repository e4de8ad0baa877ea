"""Models whose weights or buffers go together with a flag, or cannot be touched."""

from copy import deepcopy

import pytest
import torch
from torch import nn

import jostle
from tests.checks import codes
from tests.linear import linear_case

pytestmark = pytest.mark.filterwarnings("ignore:jostle")

ATTACK = jostle.Attack(steps=3)


class Merging(nn.Module):
    """As in loralib, `eval` adds the adapter to the weights and `train` takes it out."""

    def __init__(self, model):
        super().__init__()
        self.model, self.merged = model, False
        self.scale, self.adapter = nn.Parameter(torch.tensor(-1.0)), 2.0

    def train(self, mode=True):
        if mode == self.merged:
            self.scale.data += -self.adapter if mode else self.adapter
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return self.model(x) * (self.scale if self.merged else self.scale + self.adapter)


class Caching(nn.Module):
    def __init__(self, model, declared=True):
        super().__init__()
        self.model = model
        self.register_buffer("scale", torch.tensor(-1.0))
        if declared:
            self.ready = False

    def forward(self, x):
        if not getattr(self, "ready", False):
            self.scale, self.ready = torch.tensor(1.0), True
        return self.model(x) * self.scale


class Averaging(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.register_buffer("mean", None)

    def forward(self, x):
        shift = 0 if self.mean is None else self.mean
        self.mean = shift + x.detach().mean()
        return self.model(x + shift)


def evaluated(model, x, y):
    return jostle.evaluate(model, (x, y), eps=0.05, attacks=[ATTACK], effort="none")


@pytest.mark.parametrize(
    "wrap", [Merging, Caching, lambda model: Caching(model, declared=False), Averaging]
)
def test_a_flag_stays_true_to_the_weights(wrap):
    plain, x, y = linear_case()
    model = wrap(deepcopy(plain))
    before, result = deepcopy(model.state_dict()), evaluated(model, x, y)
    assert result.verdicts == evaluated(plain, x, y).verdicts
    assert ("stateful-model" in codes(result)) == (wrap is not Merging)
    assert ATTACK(model, x, y, eps=0.05).equal(ATTACK(plain, x, y, eps=0.05))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model(x).equal(plain(x))
