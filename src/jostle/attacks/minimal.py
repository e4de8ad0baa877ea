"""Look for the smallest perturbation: an attack whose radius follows the decision boundary."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.attacks.annealed import Annealed
from jostle.engine import Asking, Method, Probe, Task
from jostle.threat import Norm, Region

_FIRST_CHANGE = 16.0  # the most that the linear estimate scales the first radius by
_LAST_CHANGE = 0.03
_OVERSHOOT = 1.3  # of the way that is left, from the side of the clean input
_SETTLING = 0.1  # of the steps, which only scale the perturbation


@dataclass(frozen=True)
class _Walk:
    point: Tensor
    hidden: Tensor
    radius: Tensor


@dataclass(frozen=True)
class Minimal(Method[_Walk]):
    """Each step of `attack` is followed by a Newton step on the radius, toward a margin of zero.

    It needs jobs that keep their nearest point, and a loss that is minus the margin.
    """

    attack: Annealed

    def _supports(self, norm: Norm) -> bool:
        return norm.has_radius

    def _length(self) -> int:
        return self.attack.steps + max(1, round(_SETTLING * self.attack.steps))

    def _begin(self, task: Task) -> _Walk:
        assert task.radius is not None
        radius = task.radius[:, None].to(task.region.center).minimum(task.region.radius)
        point, _ = self.attack._begin(replace(task, region=task.region.within(radius)))
        return _Walk(point, point, radius)

    def _step(self, task: Task, state: _Walk, step: Tensor, probe: Probe) -> Asking[_Walk]:
        region, step = task.region.within(state.radius), step.clamp_max(self.attack.steps)
        point = region.snap(state.point) if region.grid.lossy else state.point
        reading = yield from self.attack._read(replace(task, region=region), point, step, probe)
        margin, left = -reading.value[:, None].to(point), 1 - step[:, None] / self.attack.steps
        radius = _next_radius(task, region, state.radius, point, margin, reading.gradient, left)
        # A count changes which features move, and not how far they do.
        scale = 1.0 if region.norm.is_count else radius / state.radius
        center, resized = region.center, replace(task, region=task.region.within(radius))
        point, hidden = (center + (old - center) * scale for old in (state.point, state.hidden))
        return _Walk(*self.attack._move(resized, (point, hidden), reading.gradient, step), radius)

    def _unread(self, state: _Walk) -> Tensor:
        return state.point


def _next_radius(
    task: Task,
    region: Region,
    radius: Tensor,
    point: Tensor,
    margin: Tensor,
    gradient: Tensor,
    left: Tensor,
) -> Tensor:
    assert task.enough is not None
    assert task.clean_margin is not None
    size, missing = region.norm.size(point - region.center), margin - 2 * task.enough[:, None]
    at_start = size == 0
    move = region.along(gradient).where(at_start, point) - region.center
    # The steeper of tangent and secant: a model may be flat here, or have been so until here.
    fall = (gradient * move).sum(1, keepdim=True).maximum(task.clean_margin[:, None] - margin)
    change = missing / fall.clamp_min(torch.finfo(fall.dtype).tiny)
    factor = change.where(at_start, 1 + change.maximum(_OVERSHOOT * change)).nan_to_num(1)
    most = torch.where(at_start, _FIRST_CHANGE, 1 + _LAST_CHANGE + left**2)
    base = radius.where(at_start | (missing > 0), size)
    wanted = base * factor.clamp(1 / most, most)
    if region.norm.is_count:
        wanted = wanted.where(missing > 0, wanted.minimum(size - 0.01)).clamp_min(1)
    return wanted.minimum(task.region.radius).to(radius)
