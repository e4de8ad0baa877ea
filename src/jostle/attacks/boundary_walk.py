"""A decision-based attack, for a model that gives only labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.common import shortfall
from jostle.attacks.square import Square
from jostle.devices import surely
from jostle.engine import Asking, Method, Probe, Task
from jostle.threat import L1, L2, LINF, Norm

_GROWTH, _FARTHEST = 1.25, 1e4  # of the reach, in radii, while no point is adversarial
_FIRST_CUT, _LEAST_CUT = 0.1, 1e-4  # of the reach


@dataclass(frozen=True)
class _Walk:
    """Columns, but for the `point`, which is adversarial at `reach` radii once it is `found`."""

    point: Tensor
    reach: Tensor
    found: Tensor
    cut: Tensor
    cutting: Tensor
    """Whether the next query shrinks the point by `cut`, or else changes its direction."""


@dataclass(frozen=True)
class BoundaryWalk(Method[_Walk]):
    """Finds a misclassified point far outside the ball, and walks it in along the boundary.

    As in RayS (Chen and Gu, 2020), a new direction costs one query at the distance so far, and only
    one that stays adversarial there is shortened. The directions are the proposals of `square`.
    """

    square: Square

    def _supports(self, norm: Norm) -> bool:
        return norm in (LINF, L2, L1)

    def _length(self) -> int:
        return self.square.queries

    def _begin(self, task: Task) -> _Walk:
        ones = torch.ones_like(task.region.center[:, :1])
        return _Walk(task.region.center, ones, ones < 0, ones * _FIRST_CUT, ones < 0)

    def _step(self, task: Task, state: _Walk, step: Tensor, probe: Probe) -> Asking[_Walk]:
        found, cutting, center = state.found, state.cutting, task.region.center
        reach = (state.reach * (1 - state.cut * cutting)).clamp_min(1)
        region = task.region.enlarged(reach[:, 0] - 1)
        turned = self.square._propose(state.point, region, task.streams, step)
        shrunk = region.clip(center.lerp(state.point, reach / state.reach))
        trial = shrunk.where(cutting, turned)
        if not surely(found, torch.clone):
            trial = trial.where(found, self.square._start(region, task.streams.fork(-1 - step)))
        wrong = shortfall((yield from probe.logits(trial, reach[:, 0] == 1)), task)[:, None] < 0
        farther = (state.reach * _GROWTH).clamp_max(_FARTHEST)
        return _Walk(
            point=trial.where(wrong, state.point),
            reach=reach.where(wrong, state.reach.where(found, farther)),
            found=found | wrong,
            cut=(state.cut * torch.where(wrong, 2, 0.5) ** cutting).clamp(_LEAST_CUT, _FIRST_CUT),
            cutting=wrong,
        )
