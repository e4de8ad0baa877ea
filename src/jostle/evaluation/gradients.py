"""The way in which an evaluation takes gradients, which is settled before the search."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from jostle.models.classifier import Classifier
from jostle.models.gradients import Averaged, Backprop, Gradients, Guided, Smoothed
from jostle.models.gradients.compiled import Compiled
from jostle.models.gradients.speed import Fallback, Half
from jostle.search.black_box_plans import Answers


@dataclass
class GradientSetup:
    """The layers of the stack.

    Attributes:
        model: What gives the logits.
        backward: What is differentiated: the model or its surrogate, perhaps wrapped.
        second: Where the model has an inner network, the one of the two that is not `backward`.
        draws: Over how many passes a random model is averaged.
        compilation, half: The options that passed their trial.
        given_up: For each option that did not, or that failed later, the reasons.
        black_box: What the model answers, if no gradient can be had.
    """

    model: Classifier
    backward: Gradients
    draws: int
    second: Gradients | None = None
    compilation: Callable[..., Any] | None = None
    half: bool = False
    black_box: Answers | None = None
    given_up: dict[str, list[str]] = field(default_factory=lambda: {"half": [], "compile": []})

    @property
    def plain(self) -> Gradients:
        """The backward pass as it was given."""
        return Backprop(self.backward.classifier, self.backward.classifier.logits)

    def shortcuts(self) -> list[str]:
        """Those in use."""
        laid_out = self.model.layout == torch.channels_last
        chosen = {"channels-last": laid_out, "compile": self.compilation, "half": self.half}
        used = [name for name, on in chosen.items() if on and not self.given_up.get(name)]
        return [*used, *(f"tf32-{operation}" for operation in self.model.traits.tf32)]

    def stack(self, backward: Gradients | None = None) -> Gradients:
        gradients = backward or self.backward
        if gradients.classifier is not self.model:
            gradients = Guided(Backprop(self.model, self.model.logits), gradients, "the surrogate")
        return Averaged(gradients, self.draws) if self.draws > 1 else gradients

    def fast_stack(self, batch_size: int, half: bool) -> Gradients:
        plain = self.stack()
        slower = Half(plain) if half else plain
        if self.compilation is None or "compile" not in self.shortcuts():
            return slower
        compiled = Compiled(self.plain, self.compilation, batch_size)
        fast = replace(plain, compiled=compiled) if isinstance(plain, Smoothed) else compiled
        return Fallback(slower, Half(fast) if half else fast, self.given_up["compile"])
