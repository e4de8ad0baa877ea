"""RGD, Theorem 1: the bound on a step's gain beside the real gain, on random networks."""

from functools import partial

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from jostle.studies.figures import panels, plot_values
from jostle.studies.outcome import Outcome
from jostle.studies.study import Study
from jostle.studies.tables import Cell, Table
from jostle.studies.theorem import TwoLayers, gains_and_bounds
from jostle.studies.tuning import RULES, Rule, search_step
from jostle.studies.values import Value, over_seeds

NEEDS = ()
TAKES = {"eps": 8 / 255, "steps": (7,), "seeds": 5}

_FEATURES, _HIDDEN, _SAMPLES = 64, 32, 1000


def run(study: Study) -> Outcome:
    found = {}
    for rule in RULES:
        study.progress.begin(rule.name, 1)
        gains, bounds = zip(*(_run(study, rule, seed) for seed in range(study.seeds)), strict=True)
        found[rule] = torch.stack(gains), torch.stack(bounds)
    rows: list[list[Cell]] = [
        [rule.name, step + 1, *_summary(gains[:, step], bounds[:, step])]
        for rule, (gains, bounds) in found.items()
        for step in range(study.steps)
    ]
    note = (
        f"The theorem's network, with {_FEATURES} inputs, {_HIDDEN} hidden units and Gaussian "
        f"weights, on {_SAMPLES:,} uniform inputs whose wanted outputs are 0 or 1. Each seed draws "
        "a network, and chooses each rule's step size by the last loss on other inputs."
    )
    columns = ["rule", "step", "mean gain", "mean bound", "largest gain / bound", "violations"]
    return Outcome(
        [note],
        {"gain": Table("The gain of each step and its bound", columns, rows)},
        {"gain": partial(_draw, found)},
    )


def _run(study: Study, rule: Rule, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    network = TwoLayers.random(_FEATURES, _HIDDEN, generator)
    tuning, tested = torch.rand(2, _SAMPLES, _FEATURES, generator=generator).double()
    y = torch.randint(2, (_SAMPLES,), generator=generator)

    def attack(x: Tensor, size: float) -> tuple[Tensor, Tensor, Tensor]:
        preset = rule.preset(step=size, steps=study.steps)
        return gains_and_bounds(network, preset, x, y, study.options.eps or 0, seed)

    search = search_step(lambda size: -float(attack(tuning, size)[2].mean()), rule.grid)
    return attack(tested, search.best)[:2]


def _summary(gains: Tensor, bounds: Tensor) -> list[Cell]:
    tightest = (gains / bounds).where(bounds > 0, 0).max()
    return [
        over_seeds(gains.mean(1), ".3g"),
        over_seeds(bounds.mean(1), ".3g"),
        Value(float(tightest), style=".3f"),
        int((gains > bounds + 1e-12).sum()),
    ]


def _draw(found: dict[Rule, tuple[Tensor, Tensor]], figure: Figure) -> None:
    grid = panels(figure, 2)
    for part, (axes, name) in enumerate(zip(grid, ("mean gain", "mean bound"), strict=True)):
        for rule, measured in found.items():
            values = [over_seeds(step) for step in measured[part].mean(2).T]
            plot_values(axes, range(1, len(values) + 1), values, rule.name)
        axes.set(xlabel="step", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    grid[0].legend()
