"""The gradient of a smoothed model, at the softness that an attack asks for."""

from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import disable_saved_tensors_hooks

from jostle.devices import send
from jostle.models.gradients.base import Softness, Trace, Wrapper
from jostle.models.gradients.compiled import Compiled
from jostle.models.gradients.speed import fault_of
from jostle.models.memory import Attempt
from jostle.models.smoothing import Shifts, SmoothedUnits, traced
from jostle.models.smoothing.secants import Widths

_WIDEST = 2.0  # times the measured radius: activations stop growing with it
_TRIAL_SOFTNESS = 64.0  # so that a unit counts even if it is far from switching
_TOLERANCE = 1e-6  # rounding alone


@dataclass
class _OwnGraph:
    """Whether `SmoothedUnits` gave the tracer's gradient in a trial, and what the model called."""

    will_do: bool | None = None
    functions: set[object] | None = None


@dataclass(frozen=True)
class Smoothed(Wrapper):
    """Smooths in the model's own graph where that is right, and traces the model otherwise."""

    shifts: Shifts
    through_detach: bool = False
    compiled: Compiled | None = None
    """Takes every read that needs no tracing."""
    failures: list[str] = field(default_factory=list, repr=False, compare=False)
    """Why some reads were not smoothed after all."""
    _own: _OwnGraph = field(default_factory=_OwnGraph, repr=False, compare=False)

    @property
    def name(self) -> str:
        return f"{self.inner.name}, smoothed{' through detach' * self.through_detach}"

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        cut = self.through_detach and self.shifts.cuts_gradients
        is_exact = self.classifier.traits.gradient == "own" and not (self.shifts.has_steps or cut)
        if softness is None:
            width, all_soft = torch.zeros(len(x), device=x.device), False
        else:
            scale = (softness.radius / self.shifts.radius).clamp_max(_WIDEST)
            width, all_soft = send(softness.amount, x.device) * scale, bool(softness.amount.all())
        if self.compiled and self._own_graph_will_do(x):  # at any softness, so there are few graphs
            return self.compiled.trace_smoothed(x, self.shifts, width)
        if softness is None and is_exact:
            return (self.compiled or self.inner).trace(x, None)
        widths = partial(self.shifts.widths, width, all_soft, self.through_detach)
        # Smoothing may fail on a branch that its trial did not take. An error of the model's own
        # is raised again by the plain pass below.
        with Attempt(self.failures):
            if self._own_graph_will_do(x) and (trace := self._in_own_graph(x, widths())):
                return trace
            return Trace(*traced(self.inner.output, x, widths(), self.through_detach)[:2])
        return self.inner.trace(x, None)

    def _own_graph_will_do(self, x: Tensor) -> bool:
        if self._own.will_do is None:
            self._own.will_do, self._own.functions = self._trial(x[:1])
        return self._own.will_do

    def _in_own_graph(self, x: Tensor, widths: Widths) -> Trace | None:
        own, units = self._own, SmoothedUnits(widths)
        # A checkpoint would compute its part again in the backward pass, with other units.
        with Attempt(), disable_saved_tensors_hooks("a checkpoint"), units:
            trace = self.inner.trace(x, None)
            own.functions = own.functions or units.functions
            if units.functions <= own.functions:  # another branch may have other units
                return trace
        own.will_do = False
        return None

    def _trial(self, x: Tensor) -> tuple[bool, set[object] | None]:
        """Compare both ways, since nothing else reveals hooks and custom backward passes."""
        traits = self.classifier.traits
        if not self.shifts.only_common_units or traits.gradient != "own" or traits.random:
            return False, None
        tracing, direct = (replace(self, compiled=None, _own=_OwnGraph(w)) for w in (False, True))
        softness = Softness.even(x, _TRIAL_SOFTNESS, self.shifts.radius)
        fault = fault_of(tracing, direct, x, softness, _TOLERANCE)
        return bool(direct._own.will_do) and not fault, direct._own.functions
