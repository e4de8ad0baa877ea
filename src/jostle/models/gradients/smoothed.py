"""The gradient of a smoothed model, at the softness that an attack asks for."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.autograd.graph import disable_saved_tensors_hooks

from jostle.models.gradients.base import Gradients, Softness, Trace, Wrapper
from jostle.models.gradients.speed import fault_of
from jostle.models.memory import Attempt
from jostle.models.smoothing import Shifts, SmoothedRelus, smoothed

_WIDEST = 2.0  # times the measured radius: activations stop growing with it
_TRIAL_SOFTNESS = 64.0  # so that a unit counts even if it is far from switching
_TOLERANCE = 1e-6  # rounding alone


@dataclass
class _OwnGraph:
    """Whether `SmoothedRelus` will do, and the functions that the model called in that trial."""

    will_do: bool | None = None
    functions: set[object] | None = None


@dataclass(frozen=True)
class Smoothed(Wrapper):
    shifts: Shifts
    through_detach: bool = False
    unsmoothed: Gradients | None = None
    """What to read through when no smoothing is asked for, if not `inner`."""
    failures: list[str] = field(default_factory=list, repr=False, compare=False)
    """Why some reads were not smoothed after all."""
    _own: _OwnGraph = field(default_factory=_OwnGraph, repr=False, compare=False)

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
        # A branch that its trial did not take. A fault of the model's own recurs below.
        with Attempt(self.failures):
            if trace := self._in_own_graph(x, width):
                return trace
            return Trace(*smoothed(self.inner.output, x, self.shifts, width, self.through_detach))
        return self.inner.trace(x, None)

    def _in_own_graph(self, x: Tensor, width: Tensor) -> Trace | None:
        own = self._own
        if own.will_do is None:
            own.will_do, own.functions = self._trial(x[:1])
        if not own.will_do:
            return None
        relus = SmoothedRelus(self.shifts.widths(width))
        # A checkpoint would compute its part again in the backward pass, with other units.
        with Attempt(), disable_saved_tensors_hooks("a checkpoint"), relus:
            trace = self.inner.trace(x, None)
            own.functions = own.functions or relus.functions
            if relus.functions <= own.functions:  # another branch may have other units
                return trace
        own.will_do = False
        return None

    def _trial(self, x: Tensor) -> tuple[bool, set[object] | None]:
        """Nothing else reveals hooks, custom backward passes and scripted parts."""
        traits, ones = self.classifier.traits, torch.ones(len(x), device=x.device)
        if not self.shifts.only_relus or traits.gradient != "own" or traits.random:
            return False, None
        traced, direct = (replace(self, _own=_OwnGraph(will_do)) for will_do in (False, True))
        softness = Softness(ones * _TRIAL_SOFTNESS, ones * self.shifts.radius)
        fault = fault_of(traced, direct, x, softness, _TOLERANCE)
        return bool(direct._own.will_do) and not fault, direct._own.functions
