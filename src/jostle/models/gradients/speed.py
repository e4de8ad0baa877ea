"""Faster ways for an attack to run a model. The checker takes none of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from jostle.models.classifier import Classifier
from jostle.models.gradients.base import (
    Backprop,
    Gradients,
    Objective,
    Reading,
    Softness,
    Trace,
    Wrapper,
    trial_read,
)
from jostle.models.memory import Attempt
from jostle.parts.logits import widen

_LAYOUT_TOLERANCE = 1e-4  # rounding alone


@dataclass(frozen=True)
class Half(Wrapper):
    """Gradients under float16 autocast. Reads without a gradient stay exact."""

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        with torch.autocast(self.classifier.device.type, torch.float16):
            trace = self.inner.trace(x, softness)
        # An overflow anywhere in a row makes all of it NaN, and its gradient too.
        output = trace.output * (1 + (trace.output - trace.output).detach().sum(1, keepdim=True))
        return replace(trace, output=output)


@dataclass(frozen=True)
class Fallback(Wrapper):
    """Reads through `fast` until that fails, and through `inner` from then on."""

    fast: Gradients
    failures: list[str]

    def read(
        self, x: Tensor, objectives: Sequence[Objective], softness: Softness | None = None
    ) -> Iterator[Reading]:
        # A compiled backward pass writes over what the forward pass saved, so it runs only once.
        if not self.failures and len(objectives) == 1:
            with Attempt(self.failures):  # a fault of the model's own recurs below
                return iter(list(self.fast.read(x, objectives, softness)))
        return self.inner.read(x, objectives, softness)


def in_fastest_layout(classifier: Classifier, x: Tensor) -> Classifier:
    """Convolutions on a CPU are faster in channels-last. Some models fail on it, or misread it."""
    parts = (part for module in classifier.modules for part in module.modules())
    images_on_cpu = classifier.device.type == "cpu" and x.ndim == 4
    if not (images_on_cpu and any(isinstance(part, nn.Conv2d) for part in parts)):
        return classifier
    if classifier.fitting(2) == 1:  # a single row has every layout at once
        return classifier
    model, last = classifier.model, torch.channels_last
    # Not through `layout`, whose retry would hide a failure.
    strict = replace(
        classifier, model=lambda x, *a, **k: model(x.contiguous(memory_format=last), *a, **k)
    )
    usual, other = (Backprop(way, way) for way in (classifier, strict))
    fault = fault_of(usual, other, x[[0, -1]], None, _LAYOUT_TOLERANCE)
    return classifier if fault else replace(classifier, layout=last)


def fault_of(
    plain: Gradients, other: Gradients, x: Tensor, softness: Softness | None, tolerance: float
) -> str | None:
    """What is wrong with another way to read a model. `tolerance` is of the logits' range."""
    with Attempt() as attempt:
        expected, found = (trial_read(way, x, softness) for way in (plain, other))
    if attempt.failures:
        return attempt.failures[0]
    if found.logits.isnan().any() or not found.gradient.isfinite().all():
        return "it overflows"
    logits = widen(expected.logits)
    if (widen(found.logits) - logits).abs().max() > tolerance * (logits.max() - logits.min()):
        return "it changes the logits"
    first, second = (reading.gradient.flatten().double() for reading in (expected, found))
    if first.dot(second) > (1 - 2.5 * tolerance) * first.norm() * second.norm():
        return None
    return "it changes the gradients"
