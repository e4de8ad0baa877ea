"""The gradient of a smoothed model, at the softness that an attack asks for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.models.gradients.base import Gradients, Softness, Trace, Wrapper
from jostle.models.smoothing import Shifts, smoothed

_WIDEST = 2.0  # times the measured radius: activations stop growing with it


@dataclass(frozen=True)
class Smoothed(Wrapper):
    shifts: Shifts
    through_detach: bool = False
    unsmoothed: Gradients | None = None
    """What to read through when no smoothing is asked for, if not `inner`."""

    @property
    def name(self) -> str:
        return f"{self.inner.name}, smoothed{' through detach' * self.through_detach}"

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        own_will_do = self.classifier.traits.gradient == "own" and not self.shifts.has_steps
        if softness is not None:
            width = softness.amount * (softness.radius / self.shifts.radius).clamp_max(_WIDEST)
        elif own_will_do and not self.through_detach:
            return (self.unsmoothed or self.inner).trace(x, None)
        else:
            width = torch.zeros(len(x), device=x.device)
        try:
            return Trace(*smoothed(self.inner.output, x, self.shifts, width, self.through_detach))
        except torch.OutOfMemoryError:
            raise
        except Exception:  # a branch that its trial did not take. A fault of the model recurs below
            return self.inner.trace(x, None)
