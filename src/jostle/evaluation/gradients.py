"""The way in which an evaluation takes gradients, which its stages settle as they learn more."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from jostle.models.classifier import Classifier
from jostle.models.gradients import Averaged, Backprop, Gradients, Shifts, Smoothed, Surrogate
from jostle.models.gradients.compiled import Compiled
from jostle.models.gradients.speed import Fallback, Half

DRAWS = 8


@dataclass
class GradientSetup:
    """The layers of the stack, innermost first.

    Attributes:
        backward: The model's own backward pass, or one that replaces it.
        shifts: What smoothing needs, once it is measured.
        compilation, half: The options that passed their trial.
        given_up: For each option that did not, or that failed later, the reasons.
    """

    backward: Gradients
    shifts: Shifts | None = None
    compilation: Callable[..., Any] | None = None
    half: bool = False
    given_up: dict[str, list[str]] = field(default_factory=lambda: {"half": [], "compile": []})

    @classmethod
    def of(cls, classifier: Classifier, surrogate: Classifier | None) -> Self:
        own = Backprop(classifier, classifier.logits)
        return cls(own if surrogate is None else Surrogate(own, surrogate))

    @property
    def is_own(self) -> bool:
        return isinstance(self.backward, Backprop)

    @property
    def missing(self) -> bool:
        return self.is_own and self.backward.classifier.traits.gradient == "missing"

    def shortcuts(self) -> list[str]:
        """Those in use."""
        laid_out = self.backward.classifier.layout == torch.channels_last
        chosen = {"channels-last": laid_out, "compile": self.compilation, "half": self.half}
        plain = self.is_own
        return [
            name
            for name, on in chosen.items()
            if on and (name == "channels-last" or (plain and not self.given_up[name]))
        ]

    def stack(self) -> Gradients:
        gradients = self.backward
        if self.shifts is not None:
            gradients = Smoothed(gradients, self.shifts)
        return Averaged(gradients, DRAWS) if gradients.classifier.traits.random else gradients

    def fast_stack(self, batch_size: int, half: bool) -> Gradients:
        plain = self.stack()
        slower = Half(plain) if half else plain
        if self.compilation is None or "compile" not in self.shortcuts():
            return slower
        compiled = Compiled(plain, self.compilation, self.shifts, batch_size)
        return Fallback(slower, Half(compiled) if half else compiled, self.given_up["compile"])
