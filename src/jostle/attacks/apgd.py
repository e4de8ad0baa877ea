"""APGD: gradient ascent that sets its own step size."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from jostle.attacks.apgd_control import Halving, Sparsity, Timetable, phases
from jostle.attacks.base import CallableAttack
from jostle.attacks.common import random_direction
from jostle.attacks.own_parts import asks_for, is_users, objective_of
from jostle.engine import Asking, Probe, Task
from jostle.engine.jobs import Keep
from jostle.errors import InputError, require_count, require_positive
from jostle.models.gradients import Objective
from jostle.parts.losses import CrossEntropy, Loss
from jostle.parts.step import Step
from jostle.parts.updates import RGD, Momentum, SignPGD
from jostle.rows import choose
from jostle.threat import L1, L2, LINF, Norm, Region

_DENSE_UPDATE = Momentum(SignPGD(2.0))
_RGD_STEPS = 2


@dataclass(frozen=True)
class _Iterate:
    """`point` is allowed. `hidden` may lie anywhere, and `previous` is its value one step ago."""

    point: Tensor
    hidden: Tensor
    previous: Tensor

    @classmethod
    def at(cls, point: Tensor) -> "_Iterate":
        return cls(point, point, point)

    def moved(self, update: Momentum, gradient: Tensor, step: Step) -> "_Iterate":
        point, state = update.update(gradient, (self.hidden, self.previous), step)
        return _Iterate(point, *state)


@dataclass(frozen=True)
class _Sighting:
    point: Tensor
    gradient: Tensor
    loss: Tensor

    def replaced(self, rows: Tensor, other: "_Sighting") -> "_Sighting":
        return _Sighting(
            choose(rows, other.point, self.point),
            choose(rows, other.gradient, self.gradient),
            other.loss.where(rows, self.loss),
        )


@dataclass(frozen=True)
class _Ascent:
    now: _Iterate
    best: _Sighting
    control: Halving | Sparsity


@dataclass(frozen=True, kw_only=True)
class APGD(CallableAttack[_Ascent]):
    """Auto-PGD (Croce and Hein, 2020), and under L1 its sparse variant (Croce and Hein, 2021).

    It starts at random, shortens its step where the loss stalls, and returns the point of least
    margin.

    Args:
        loss: A part from `jostle.parts`, or a function (logits, labels, targets or None) that
            gives one value per sample to maximise.
        steps: The number of moves per run.
        rivals: Run once against each of this many wrong classes with the highest clean logits.
        draws: Average each gradient over this many passes, for a random model.
        large_radii: Under L1, spend 30 % of the steps at 3ε and 30 % at 2ε first.
        stop_early: Leave a sample at its first success, and spend nothing more on it.
    """

    loss: Loss = field(default_factory=CrossEntropy)
    steps: int = 100
    rivals: int = 0
    draws: int = 1
    large_radii: bool = False
    stop_early: bool = False

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_count("rivals", self.rivals, least=0)
        require_count("draws", self.draws)
        if not callable(self.loss) or isinstance(self.loss, type):
            raise InputError(
                "loss must be a part such as jostle.parts.DLR(), with the parentheses; "
                f"got {self.loss!r}."
            )

    def _supports(self, norm: Norm) -> bool:
        return norm in (LINF, L2, L1)

    def _length(self) -> int:
        # Each phase reads one point more than it moves. The engine reads the very last one.
        return sum(steps + 1 for _, steps in phases(self.steps, self.large_radii)) - 1

    def _begin(self, task: Task) -> _Ascent:
        region = task.region
        if self.large_radii and region.norm is not L1:
            raise InputError(f"large_radii is a schedule for L1. Leave it out under {region.norm}.")
        point = self._start(task)
        column = torch.zeros_like(point[:, :1])
        control = Sparsity.cold(point) if region.norm is L1 else Halving.fresh(column)
        return _Ascent(_Iterate.at(point), _Sighting(point, point, column), control)

    def _start(self, task: Task) -> Tensor:
        region, streams = task.region, task.streams.fork(0)
        if region.norm is not L1:
            return region.clip(region.center + region.radius * random_direction(region, streams))
        reach, _ = phases(self.steps, self.large_radii)[0]
        return _widened(region, reach).project(region.center + streams.normal(region.width))

    def _step(self, task: Task, state: _Ascent, step: Tensor, probe: Probe) -> Asking[_Ascent]:
        region = task.region
        clock = Timetable.at(step, self.steps, self._paced_for(), region.norm, self.large_radii)
        seen = yield from self._read(task, state.now.point, clock.reach[:, 0] == 1, probe)
        best = state.best.replaced(clock.first | (seen.loss > state.best.loss), seen)
        control: Halving | Sparsity
        if isinstance(state.control, Halving):
            control, back = state.control.after(seen.loss, best.loss, clock)
        else:
            control, back = state.control.after(best.point, region, clock, self.large_radii)
        gradient = choose(back, best.gradient, seen.gradient)
        hidden = choose(back, best.point, state.now.hidden)
        now = _Iterate(hidden, hidden, state.now.previous)
        return _Ascent(self._move(now, gradient, control, clock, step, region), best, control)

    def _read(self, task: Task, point: Tensor, inside: Tensor, probe: Probe) -> Asking[_Sighting]:
        objective = self._objective(task)
        # Only the last draw may count as a success, or more draws would raise its chance.
        earlier: Tensor | int = 0
        for _ in range(self.draws - 1):
            draw = yield from probe.gradient(point, objective, torch.zeros_like(inside))
            earlier = earlier + draw.gradient
        last = yield from probe.gradient(point, objective, inside if self.large_radii else None)
        gradient = last.gradient if self.draws == 1 else (last.gradient + earlier) / self.draws
        return _Sighting(point, gradient, last.value[:, None].to(point).nan_to_num(-torch.inf))

    def _move(
        self,
        now: _Iterate,
        gradient: Tensor,
        control: Halving | Sparsity,
        clock: Timetable,
        step: Tensor,
        region: Region,
    ) -> _Iterate:
        if isinstance(control, Halving):
            return now.moved(
                _DENSE_UPDATE, gradient, Step(now.point, step[:, None], control.factor, region)
            )
        length = (control.factor * clock.reach * region.radius).masked_fill(clock.handover, 0)
        wanted = now.hidden.addcmul(control.direction(gradient), length)
        return _Iterate.at(_widened(region, clock.next_reach).project(wanted))

    def _paced_for(self) -> int:
        """Under L∞ and L2, the length of the run that the checkpoints are spaced for."""
        return self.steps

    def _unread(self, state: _Ascent) -> Tensor:
        return state.now.point

    def _needs_clean_logits(self) -> bool:
        return "clean_logits" in asks_for(self.loss)

    def _objective(self, task: Task) -> Objective:
        return objective_of(self.loss, task, strict=True)

    def _by_loss_alone(self) -> "APGD | None":
        settings: dict[str, Any] = vars(self) | {"rivals": 0, "stop_early": False}
        return _APGDByLoss(**settings) if is_users(self.loss) else None

    def _rival_count(self) -> int:
        return self.rivals

    def _stops_early(self) -> bool:
        return self.stop_early


class _APGDByLoss(APGD):
    def _keep(self) -> Keep:
        return "loss"


@dataclass(frozen=True, kw_only=True)
class _APGDAfterRGD(APGD):
    step: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("step", self.step)

    def _start(self, task: Task) -> Tensor:
        return task.region.center

    def _move(
        self,
        now: _Iterate,
        gradient: Tensor,
        control: Halving | Sparsity,
        clock: Timetable,
        step: Tensor,
        region: Region,
    ) -> _Iterate:
        plain = super()._move(now, gradient, control, clock, step, region)
        whole = Step(now.point, step[:, None], torch.ones_like(control.factor), region)
        raw = now.moved(Momentum(RGD(self.step)), gradient, whole)
        opening, stays_hidden = step[:, None] < _RGD_STEPS, step[:, None] < _RGD_STEPS - 1
        point = raw.point.where(opening, plain.point)
        previous = region.clip(raw.previous).where(opening, plain.previous)
        return _Iterate(point, raw.hidden.where(stays_hidden, point), previous)


def apgd_rgd(*, step: float, steps: int = 100) -> APGD:
    """APGD on cross-entropy from the clean input, opened by two RGD moves (Yang et al.).

    Those two add `step`·g to a hidden variable, where g is the gradient of one sample's loss.
    """
    return _APGDAfterRGD(step=step, steps=steps)


def _widened(region: Region, reach: Tensor | int) -> Region:
    return replace(region, radius=region.radius * reach)
