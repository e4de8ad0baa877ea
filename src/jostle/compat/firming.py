"""Keep examples far enough across the boundary to hold on another device."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.attacks import APGD
from jostle.engine import Jobs, Outcomes, Runner, Task
from jostle.engine.runner import outcomes_of
from jostle.parts.logits import widen
from jostle.parts.losses import RivalMargin
from jostle.streams import Streams

_FIRMNESS = 1e-2
"""Of the logits' size. Emulated TF32 moves the margins of ResNets by up to 6.5e-3 of it."""


def firm_margins(clean_logits: Tensor, resolution: float) -> Tensor:
    """For each sample, the margin below which an example holds."""
    size = widen(clean_logits).topk(2).values.abs().amax(1).nan_to_num()
    # Logits that happen to be near zero carry the same absolute error as the others.
    return -max(_FIRMNESS, resolution) * torch.maximum(size, size.median())


@dataclass(frozen=True, kw_only=True)
class _Onward(APGD):
    def _start(self, task: Task) -> Tensor:
        assert task.start is not None
        return task.start


def firm_up(runner: Runner, outcomes: Outcomes, examples: Tensor, firm: Tensor, size: int) -> None:
    """Attack on from each thin example, and replace it in place by any firmer one.

    Only samples that are broken already take part, so no verdict changes.
    """
    rows = outcomes.broken.nonzero()[:, 0]
    thin = (outcomes.checked_margin[rows] >= firm[outcomes.sample[rows]]).nonzero()[:, 0]
    if not len(thin):
        return
    rows, samples = rows[thin], outcomes.sample[rows[thin]]

    def starts(wanted: Tensor) -> Tensor:
        return examples[thin[(wanted[:, None] == samples).nonzero()[:, 1]]].flatten(1)

    runner = replace(runner, starts=starts)
    jobs = Jobs(samples, Streams.of(0, samples), outcomes.prediction[rows], enough=firm[samples])
    for found in runner.run(_Onward(loss=RivalMargin(), steps=30), jobs, size):
        new, points = runner.check(outcomes_of(found, jobs), found.point, found.margin <= 0)
        firmer = new.broken & (new.checked_margin < outcomes.checked_margin[rows[new.job]])
        examples[thin[new.job[firmer]]] = points[firmer[new.broken]].to(examples)
        outcomes.prediction[rows[new.job[firmer]]] = new.prediction[firmer]
        outcomes.checked_margin[rows[new.job[firmer]]] = new.checked_margin[firmer]
