"""Gradients of a smoothed model, with the values of the real one.

A unit that is off, saturated or a step has no useful slope, although an attack could switch it.
So each unit gets the slope of a secant, about as wide as an attack moves that unit's input.
The units are found among ATen operations, so it does not matter how the model is spelled.
That is the definition; `SmoothedUnits` is a faster way to it for the most common kinds of model.
"""

from jostle.models.smoothing.own_graph import SmoothedUnits
from jostle.models.smoothing.shifts import Shifts, measure_shifts
from jostle.models.smoothing.tracer import traced

__all__ = ["Shifts", "SmoothedUnits", "measure_shifts", "traced"]
