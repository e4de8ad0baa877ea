"""An attack that starts on an easier problem and ends on the real one."""

from dataclasses import dataclass, replace

from torch import Tensor

from jostle.attacks.composed import Attack, AttackState
from jostle.devices import send
from jostle.engine import Asking, Probe, Task
from jostle.models.gradients import Reading, Softness
from jostle.rows import choose

_SPARSE_NOISE = 0.5  # in the logarithm of a gradient
_SMOOTHED_SHARE = 0.75  # of the steps; the rest converge on the true gradient
_ENLARGED_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Annealed(Attack):
    """Three aids fade linearly to nothing. A job's `factors` scale its step and each of them.

    Attributes:
        softness: Smooths the backward pass, so that units that are off or saturated still pull.
        noise: Shakes the point by that many radii, which works for any architecture. Where the
            radius counts features, it shakes their gradients instead, and so the choice among them.
        enlargement: Adds that many radii to the ball, so that the attack sees past a flat stretch.
            A threat in whole steps keeps its ball.
    """

    softness: float = 0.0
    noise: float = 0.0
    enlargement: float = 0.0

    def _step(
        self, task: Task, state: AttackState, step: Tensor, probe: Probe
    ) -> Asking[AttackState]:
        if not self.enlargement or task.region.norm.is_count or task.region.grid.lossy:
            return (yield from super()._step(task, state, step, probe))
        extra = _factor(task, 3) * self.enlargement
        now, then = (extra * self._heat(at, _ENLARGED_SHARE) for at in (probe.age, probe.age + 1))
        if not now.any():
            return (yield from super()._step(task, state, step, probe))
        now, then = send(now, step.device), send(then, step.device)
        wide, next_wide = (replace(task, region=task.region.enlarged(by)) for by in (now, then))
        reading = yield from self._read(wide, state[0], step, probe, inside=now == 0)
        return self._move(next_wide, state, reading.gradient, step)

    def _read(
        self, task: Task, point: Tensor, step: Tensor, probe: Probe, inside: Tensor | None = None
    ) -> Asking[Reading]:
        region, heat, shake = task.region, self._heat(probe.age, _SMOOTHED_SHARE), None
        if self.noise and (noise := self.noise * heat * _factor(task, 2)).any():
            noise = send(noise[:, None], point.device)
            shake = task.streams.fork(step + 2).uniform(region.width).sub_(0.5).mul_(12**0.5)
        if shake is not None and not region.norm.is_count:
            shake = shake if region.norm.is_box else region.norm.unit(shake)
            shaken = point.addcmul(shake, noise * region.stride)
            point = choose(noise > 0, region.project(shaken), point)
        amount = self.softness * heat * _factor(task, 1)
        softness = Softness(amount, region.radius.mean(1)) if amount.any() else None
        reading = yield from probe.gradient(point, self._objective(task), inside, softness)
        if shake is None or not region.norm.is_count:
            return reading
        return replace(reading, gradient=reading.gradient * (shake * noise * _SPARSE_NOISE).exp())

    def _heat(self, step: Tensor, share: float) -> Tensor:
        return (1 - step / (share * self.steps)).clamp_min(0)


def _factor(task: Task, column: int) -> Tensor | float:
    return 1.0 if task.factors is None else task.factors[:, column]
