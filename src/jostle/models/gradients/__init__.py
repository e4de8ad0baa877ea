"""Ways to take a model's input gradient. `Backprop` is the plain one, and the others wrap it."""

from jostle.models.gradients.base import (
    Backprop,
    Gradients,
    Objective,
    Reading,
    Softness,
    trial_read,
)
from jostle.models.gradients.bpda import Guided, Skipping
from jostle.models.gradients.eot import Averaged
from jostle.models.gradients.smoothed import Smoothed

__all__ = [
    "Averaged",
    "Backprop",
    "Gradients",
    "Guided",
    "Objective",
    "Reading",
    "Skipping",
    "Smoothed",
    "Softness",
    "trial_read",
]
