"""RGD, Theorem 1: the bound on a step's gain beside the real gain, on random networks."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from jostle.attacks import Attack
from jostle.report.tables import Value
from jostle.studies.outcome import Outcome
from jostle.studies.rows import Row, figure_of, lines, over_seeds, table_of
from jostle.studies.stepwise import Transition, Watched
from jostle.studies.study import Study
from jostle.studies.tuning import RULES, Rule, best_step

_FEATURES, _HIDDEN, _SAMPLES = 64, 32, 1000


def run(study: Study) -> Outcome:
    rows = []
    for rule in RULES:
        study.progress.begin(rule.name, 1)
        runs = torch.stack([_measure(study, rule, seed) for seed in range(study.options.seeds)], 2)
        for step in range(study.steps):
            rows.append({"rule": rule.name, "step": step + 1} | _summary(*runs[:, step]))
    figure = figure_of(lines(rows, "step", "mean gain"), lines(rows, "step", "mean bound"))
    note = (
        f"The theorem's network, with {_FEATURES} inputs, {_HIDDEN} hidden units and Gaussian "
        f"weights, on {_SAMPLES:,} uniform inputs whose wanted outputs are 0 or 1. Each seed draws "
        "a network, and chooses each rule's step size by the last loss on other inputs."
    )
    table = table_of("The gain of each step and its bound", rows)
    return Outcome([note], {"gain": table}, {"gain": figure})


def _measure(study: Study, rule: Rule, seed: int) -> Tensor:
    """Give the gains and their bounds on one random network, as (2, steps, samples)."""
    generator = torch.Generator().manual_seed(seed)
    network = TwoLayers.random(_FEATURES, _HIDDEN, generator)
    tuning, tested = torch.rand(2, _SAMPLES, _FEATURES, generator=generator).double()
    y = torch.randint(2, (_SAMPLES,), generator=generator)

    def attack(x: Tensor, size: float) -> tuple[Tensor, Tensor, Tensor]:
        preset = rule.preset(step=size, steps=study.steps)
        return gains_and_bounds(network, preset, x, y, study.options.eps, seed)

    scores = rule.search(lambda size: -float(attack(tuning, size)[2].mean()))
    return torch.stack(attack(tested, best_step(scores))[:2])


def _summary(gains: Tensor, bounds: Tensor) -> Row:
    tightest = (gains / bounds).where(bounds > 0, 0).max()
    return {
        "mean gain": over_seeds(gains.mean(1), ".3g"),
        "mean bound": over_seeds(bounds.mean(1), ".3g"),
        "largest gain / bound": Value(float(tightest), spec=".3f"),
        "violations": int((gains > bounds + 1e-12).sum()),
    }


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
        """Compute (√2/2)·|w₁|ᵀ|W₂||δ' − δ|·(√G' + √G)."""
        reach = (after - before).abs() @ (self.outer.abs() @ self.inner.abs())
        return math.sqrt(0.5) * reach * (self.loss(after, y).sqrt() + self.loss(before, y).sqrt())


def gains_and_bounds(
    network: TwoLayers, attack: Attack, x: Tensor, y: Tensor, eps: float, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Give the gain and its bound, as (steps, samples), and the last loss. `y` holds 0 and 1."""
    gains, bounds = [], []

    def note(move: Transition) -> None:
        gains.append(network.loss(move.after, y) - network.loss(move.before, y))
        bounds.append(network.bound(move.before, move.after, y))

    last = Watched(replace(attack, loss=_squared_error), note)(network, x, y, eps=eps, seed=seed)
    return torch.stack(gains), torch.stack(bounds), network.loss(last, y)


def _squared_error(outputs: Tensor, y: Tensor, _: Tensor | None) -> Tensor:
    return (outputs[:, -1] - y).square() / 2  # an attack reads a single output z as (0, z)
