"""The network of the RGD paper's Theorem 1, and its bound on the gain of one step."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from jostle.attacks import Attack
from jostle.studies.stepwise import Transition, Watched


@dataclass(frozen=True)
class TwoLayers:
    """f(x) = w₁ᵀ ReLU(W₂x), with the loss G = ½(f(x) − y)²."""

    outer: Tensor
    inner: Tensor

    @classmethod
    def random(cls, features: int, hidden: int, generator: torch.Generator) -> Self:
        def weights(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator).double() / math.sqrt(shape[-1])

        return cls(weights(hidden), weights(hidden, features))

    def __call__(self, x: Tensor) -> Tensor:
        return (x @ self.inner.T).relu() @ self.outer[:, None]

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return _squared_error(self(x), y, None)

    def bound(self, before: Tensor, after: Tensor, y: Tensor) -> Tensor:
        """(√2/2)·|w₁|ᵀ|W₂||δ' − δ|·(√G' + √G)."""
        reach = (after - before).abs() @ (self.outer.abs() @ self.inner.abs())
        return math.sqrt(0.5) * reach * (self.loss(after, y).sqrt() + self.loss(before, y).sqrt())


def gains_and_bounds(
    network: TwoLayers, attack: Attack, x: Tensor, y: Tensor, eps: float, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The gain and its bound, as (steps, samples), and the last loss. `y` holds 0 and 1."""
    gains, bounds = [], []

    def note(move: Transition) -> None:
        gains.append(network.loss(move.after, y) - network.loss(move.before, y))
        bounds.append(network.bound(move.before, move.after, y))

    last = Watched(replace(attack, loss=_squared_error), note)(network, x, y, eps=eps, seed=seed)
    return torch.stack(gains), torch.stack(bounds), network.loss(last, y)


def _squared_error(outputs: Tensor, y: Tensor, _: Tensor | None) -> Tensor:
    return (outputs[:, -1] - y).square() / 2  # an attack reads a single output z as (0, z)
