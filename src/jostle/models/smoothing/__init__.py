"""Gradients of a smoothed model, with the values of the real one.

A unit that is off, saturated or a step has no useful slope, although an attack could switch it.
So each unit gets the slope of a secant, about as wide as an attack moves that unit's input.
The units are found among ATen operations, so it does not matter how the model is spelled.
That is the definition; `SmoothedRelus` is a faster way to it for the most common kind of model.
"""

from jostle.models.smoothing.relus import SmoothedRelus
from jostle.models.smoothing.shifts import Shifts, measure_shifts, smoothed

__all__ = ["Shifts", "SmoothedRelus", "measure_shifts", "smoothed"]
