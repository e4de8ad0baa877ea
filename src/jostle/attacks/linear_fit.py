"""The exact attack on a linear model, from its scores alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.devices import surely
from jostle.engine import Asking, Method, Probe, Task
from jostle.parts.logits import widen
from jostle.threat import L2, Norm

_FAR = 1e4  # radii. The allowed point nearest to so far a one lowers a linear margin most


@dataclass(frozen=True)
class _Fit:
    """For each free feature its position and its shift, and the margins at each query so far."""

    features: Tensor
    shifts: Tensor
    margins: Tensor


@dataclass(frozen=True)
class LinearFit(Method[_Fit]):
    """Shifts each of the free `features` in turn, and then goes where the secants lead.

    It tries one such point for each of the job's `rivals`.
    """

    features: int
    rivals: int

    def _supports(self, norm: Norm) -> bool:
        return not norm.is_count

    def _length(self) -> int:
        return 1 + self.features + self.rivals

    def _begin(self, task: Task) -> _Fit:
        region = task.region
        up, down = (region.high - region.center), (region.center - region.low)
        shifts = up.minimum(region.stride).where(up >= down, -down.minimum(region.stride))
        features = (shifts == 0).int().argsort(stable=True)[:, : self.features]
        margins = shifts.new_zeros(len(shifts), 1 + self.features, self.rivals)
        return _Fit(features, shifts.gather(1, features), margins)

    def _step(self, task: Task, state: _Fit, step: Tensor, probe: Probe) -> Asking[_Fit]:
        assert task.rivals is not None
        region, rows = task.region, torch.arange(len(step), device=step.device)
        measuring, turn = step <= self.features, (step - 1).clamp(0, self.features - 1)
        shift = (state.shifts[rows, turn] * (step > 0))[:, None]
        point = region.center.scatter_add(1, state.features[rows, turn, None], shift)
        if not surely(measuring, torch.clone):
            margins = state.margins[rows, :, (step - 1 - self.features).clamp_min(0)]
            slopes = ((margins[:, :1] - margins[:, 1:]) / state.shifts).nan_to_num(0, 0, 0)
            descent = torch.zeros_like(point).scatter(1, state.features, slopes)
            way = descent.sign() if region.norm.is_box else L2.unit(descent)
            point = point.where(measuring[:, None], region.center + _FAR * region.stride * way)
        logits = widen((yield from probe.logits(region.project(point)))).to(point)
        seen = logits.gather(1, task.labels[:, None]) - logits.gather(1, task.rivals)
        place = rows, step.clamp_max(self.features)
        state.margins[place] = seen.where(measuring[:, None], state.margins[place])
        return state
