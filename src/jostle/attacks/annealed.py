"""An attack that starts on a smoothed model and ends on the real one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.composed import Attack
from jostle.devices import surely
from jostle.engine import Probe, Task
from jostle.rows import choose

_SMOOTHED_SHARE = 0.75  # of the steps; the rest converge on the true gradient


@dataclass(frozen=True, kw_only=True)
class Annealed(Attack):
    """Both kinds of smoothing fade linearly to nothing.

    `softness` smooths the backward pass, so that units that are off or saturated still pull.
    `noise` shakes the point by that many radii, which works for any architecture. The shaken point
    is projected back, so every pass can still find an example.
    """

    softness: float = 0.0
    noise: float = 0.0

    def _gradient(self, task: Task, point: Tensor, step: Tensor, probe: Probe) -> Tensor:
        heat = (1 - step / (_SMOOTHED_SHARE * self.steps)).clamp_min(0)
        if self.noise and not surely(heat, torch.logical_not):
            region = task.region
            shake = task.streams.fork(step + 2).uniform(region.width).sub_(0.5).mul_(12**0.5)
            if not region.norm.is_box:
                shake = region.norm.unit(shake)
            shaken = point.addcmul(shake, self.noise * heat[:, None] * region.radius)
            point = choose(heat[:, None] > 0, region.project(shaken), point)
        softness = self.softness * heat if self.softness else None
        return probe.gradient(point, self._objective(task), softness=softness).gradient
