"""An attack that starts on a smoothed model and ends on the real one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.composed import Attack
from jostle.engine import Probe, Task
from jostle.threat import Norm

_SMOOTHED_SHARE = 0.75  # of the steps; the rest converge on the true gradient


@dataclass(frozen=True, kw_only=True)
class Annealed(Attack):
    """Both kinds of smoothing fade linearly to nothing.

    `softness` widens the ReLUs in the backward pass, so that units that are off still pull.
    It has a value for each variant.
    `noise` shakes the point by that many radii, which works for any architecture. The shaken point
    is projected back, so every pass can still find an example.
    """

    softness: tuple[float, ...] = (0.0,)
    noise: float = 0.0

    def _gradient(self, task: Task, point: Tensor, step: Tensor, probe: Probe) -> Tensor:
        heat = (1 - step / (_SMOOTHED_SHARE * self.steps)).clamp_min(0)
        if self.noise:
            region = task.region
            shake = task.streams.fork(step + 2).normal(region.width)
            if region.norm is not Norm.LINF:
                shake = region.norm.unit(shake)
            point = region.project(point.addcmul(shake, self.noise * heat[:, None] * region.radius))
        variants = torch.zeros_like(step) if task.variants is None else task.variants
        softness = heat.new_tensor(self.softness)[variants] * heat
        return probe.gradient(point, self._objective(task), softness=softness).gradient
