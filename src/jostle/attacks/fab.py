"""FAB: walk along the decision boundary towards the clean input."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.base import CallableAttack
from jostle.attacks.common import random_direction, shortfall
from jostle.attacks.fab_planes import Planes
from jostle.engine import Asking, Probe, Task
from jostle.errors import require_count
from jostle.threat import L1, L2, LINF, Norm, Region

_OVERSHOOT = 1.05
_MAX_PULL = 0.1
_RETREAT = 0.9
_LEAST_LENGTH = 1e-8
_DUALS: dict[Norm, Norm] = {LINF: L1, L2: L2, L1: LINF}


@dataclass(frozen=True)
class _Walk:
    point: Tensor
    """In the box from `low` to `high`, but not always in the ball."""
    allowed: Tensor
    """`point` where it is in the ball, and else the clean input."""
    inside: Tensor
    low: Tensor
    high: Tensor


@dataclass(frozen=True, kw_only=True)
class FAB(CallableAttack[_Walk]):
    """The fast adaptive boundary attack (Croce and Hein, 2020).

    Each step linearises the model and moves just across that boundary, with a pull towards the
    clean input. The walk may leave the ball. A call ends at the first success inside the ball, and
    without one returns the point of least margin inside it.

    Args:
        steps: The number of moves per run. Without a target, each takes one backward pass for
            every wrong class, so prefer `rivals` when there are many.
        rivals: Run once against each of this many wrong classes with the highest clean logits.
        random_start: Start at half the radius in a random direction, not at the clean input.
    """

    steps: int = 100
    rivals: int = 0
    random_start: bool = False

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_count("rivals", self.rivals, least=0)

    def _supports(self, norm: Norm) -> bool:
        return norm in _DUALS

    def _length(self) -> int:
        return self.steps

    def _begin(self, task: Task) -> _Walk:
        region, point = task.region, task.region.center
        if self.random_start:
            point = point + region.radius / 2 * random_direction(region, task.streams.fork(0))
        return _arrive(point, *_box(region), region)

    def _step(self, task: Task, state: _Walk, step: Tensor, probe: Probe) -> Asking[_Walk]:
        region, center = task.region, task.region.center
        logits = yield from probe.logits(state.point, state.inside)
        goal = task if task.must_reach_target else replace(task, targets=None)
        across = (shortfall(logits, goal) < 0) & (step > 0)
        point = center.lerp(state.point, _RETREAT).where(across[:, None], state.point)
        point = point.clamp(state.low, state.high)

        units = _units(region)
        height, normal = yield from _linearise(task, point, logits.shape[1], units, probe)
        planes = Planes(normal, state.low, state.high, region.norm, units)
        onward = planes.move(point, height)
        direct = planes.move(center, height + (normal * (center - point)).sum(1, keepdim=True))
        near, far = (region.norm.size(d / units).clamp_min(_LEAST_LENGTH) for d in (onward, direct))
        pull = (near / (near + far)).clamp_max(_MAX_PULL)
        point = point.add(onward, alpha=_OVERSHOOT).lerp(center.add(direct, alpha=_OVERSHOOT), pull)
        return _arrive(point, state.low, state.high, region)

    def _unread(self, state: _Walk) -> Tensor:
        return state.allowed

    def _rival_count(self) -> int:
        return self.rivals

    def _stops_early(self) -> bool:
        return True


def _arrive(point: Tensor, low: Tensor, high: Tensor, region: Region) -> _Walk:
    point = point.clamp(low, high)
    inside = region.holds(point)
    return _Walk(point, point.where(inside[:, None], region.center), inside, low, high)


def _box(region: Region) -> tuple[Tensor, Tensor]:
    """The box without the ball, rounded as the region's own limits are, so that the two agree."""
    fixed, (low, high) = region.low == region.high, region.box
    return region.low.where(fixed, low), region.high.where(fixed, high)


def _units(region: Region) -> Tensor:
    """Ones, but with a radius per feature each feature's share of the largest radius."""
    radius = region.radius
    return (radius / radius.amax(1, keepdim=True)).where(radius > 0, 1)


def _linearise(
    task: Task, point: Tensor, classes: int, units: Tensor, probe: Probe
) -> Asking[tuple[Tensor, Tensor]]:
    """The value and gradient of the logit difference with the target, or with the nearest class."""
    region = task.region
    inside = region.holds(point)
    if task.targets is not None:
        reading = yield from probe.gradient(point, partial(shortfall, task=task), inside)
        return reading.value[:, None].to(point), reading.gradient
    objectives = [
        partial(shortfall, task=replace(task, targets=wrong, must_reach_target=False))
        for wrong in ((task.labels + shift) % classes for shift in range(1, classes))
    ]
    height, normal = torch.zeros_like(point[:, :1]), torch.zeros_like(point)
    least = torch.full_like(height, torch.inf)
    for reading in (yield from probe.gradients(point, objectives, inside)):
        value = reading.value[:, None].to(point)
        distance = value.abs() / _DUALS[region.norm].size(reading.gradient * units)
        nearer = distance < least
        least, height = distance.where(nearer, least), value.where(nearer, height)
        normal = reading.gradient.where(nearer, normal)
    return height, normal
