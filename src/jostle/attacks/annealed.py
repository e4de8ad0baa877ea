"""An attack that starts on a smoothed model and ends on the real one."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.attacks.composed import Attack
from jostle.devices import surely
from jostle.engine import Asking, Probe, Task
from jostle.models.gradients import Reading, Softness
from jostle.rows import choose

_SPARSE_NOISE = 0.5  # in the logarithm of a gradient
_SMOOTHED_SHARE = 0.75  # of the steps; the rest converge on the true gradient


@dataclass(frozen=True, kw_only=True)
class Annealed(Attack):
    """Both kinds of smoothing fade linearly to nothing.

    `softness` smooths the backward pass, so that units that are off or saturated still pull.
    `noise` shakes the point by that many radii, which works for any architecture. The shaken point
    is projected back, so every pass can still find an example. Where the radius counts
    features, it shakes their gradients instead, and so the choice among them.
    """

    softness: float = 0.0
    noise: float = 0.0

    def _read(self, task: Task, point: Tensor, step: Tensor, probe: Probe) -> Asking[Reading]:
        region, shake = task.region, None
        heat = (1 - step / (_SMOOTHED_SHARE * self.steps)).clamp_min(0)
        if self.noise and not surely(heat, torch.logical_not):
            shake = task.streams.fork(step + 2).uniform(region.width).sub_(0.5).mul_(12**0.5)
        if shake is not None and not region.norm.is_count:
            shake = shake if region.norm.is_box else region.norm.unit(shake)
            shaken = point.addcmul(shake, self.noise * heat[:, None] * region.stride)
            point = choose(heat[:, None] > 0, region.project(shaken), point)
        amount = self.softness * (heat if task.factors is None else heat * task.factors[:, 0])
        softness = Softness(amount, region.radius.mean(1)) if self.softness else None
        reading = yield from probe.gradient(point, self._objective(task), softness=softness)
        if shake is None or not region.norm.is_count:
            return reading
        return replace(
            reading,
            gradient=reading.gradient
            * (shake * self.noise * heat[:, None]).mul(_SPARSE_NOISE).exp(),
        )
