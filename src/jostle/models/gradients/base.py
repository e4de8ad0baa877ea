"""Read logits and input gradients from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.models.classifier import Classifier
from jostle.models.refusals import Refusals
from jostle.parts.logits import widen
from jostle.rows import take

Objective = Callable[[Tensor], Tensor]
"""Logits to one value per row."""


@dataclass(frozen=True)
class Softness:
    """For each row: how much smoothing an attack asks for, and the radius that it works at."""

    amount: Tensor
    """On the host, so that a pass can take a cheaper way without asking the device."""
    radius: Tensor

    @classmethod
    def even(cls, x: Tensor, amount: float, radius: float) -> "Softness":
        return cls(torch.full((len(x),), amount), torch.full((len(x),), radius, device=x.device))


@dataclass(frozen=True)
class Trace:
    """A forward pass. The gradient of `output` by `source` stands for the model's own."""

    logits: Tensor
    output: Tensor
    source: Tensor
    refusals: Refusals | None = None
    """Of the model whose own graph this is."""


@dataclass(frozen=True)
class Reading:
    logits: Tensor
    value: Tensor
    gradient: Tensor
    reached_input: bool = True


class Gradients(ABC):
    """An attack's view of a model. It may differ from the checker's in any way that helps."""

    classifier: Classifier

    @property
    @abstractmethod
    def name(self) -> str:
        """Tells apart the ways that lead an attack to different points."""

    @property
    def cost(self) -> int:
        """At most this many times the plain model's passes."""
        return 1

    @abstractmethod
    def logits(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def trace(self, x: Tensor, softness: Softness | None) -> Trace: ...

    def output(self, x: Tensor) -> Tensor:
        """What is differentiated, as a function of `x`."""
        return self.trace(x, None).output

    def read(
        self, x: Tensor, objectives: Sequence[Objective], softness: Softness | None = None
    ) -> Iterator[Reading]:
        """One forward pass, then a backward pass for each objective. No gradient reads as zero."""
        rows, padded = len(x), self.classifier.padded(x.detach())
        soft = take(softness, torch.arange(len(padded)) % rows) if len(padded) > rows else softness
        with torch.enable_grad():
            trace = self.trace(padded, soft)
        # The loss sees the model's own logits, also where another output is differentiated.
        scores = trace.logits.detach().clone().requires_grad_()
        for remaining, objective in zip(range(len(objectives), 0, -1), objectives, strict=True):
            with torch.enable_grad():
                value = objective(scores[:rows])
                # Summing, not averaging, keeps each row independent of the batch's size.
                (weights,) = torch.autograd.grad(value.sum(), scores)
            try:
                found = self._pull_back(weights, trace, keep_graph=remaining > 1)
            except RuntimeError as error:
                if not (trace.refusals and trace.refusals.learn(error)):
                    raise
                break
            gradient = torch.zeros_like(x) if found is None else found[:rows].to(x).reshape(x.shape)
            yield Reading(scores.detach()[:rows], value.detach(), gradient, found is not None)
        else:
            return
        del trace  # the refused pass has freed a part of its graph, and still holds the rest
        yield from self.read(x, objectives[-remaining:], softness)

    def _pull_back(self, weights: Tensor, trace: Trace, keep_graph: bool) -> Tensor | None:
        output, source = trace.output, trace.source
        if not (output.requires_grad and source.requires_grad):
            return None
        self.classifier.passes.backward += len(output)
        with torch.enable_grad():  # weights handed to autograd make it import SymPy, for seconds
            total = output.flatten().dot(weights.to(output).flatten())
        if trace.refusals and trace.refusals.reentrant:
            source.grad = None
            total.backward(retain_graph=keep_graph)
            return source.grad
        return torch.autograd.grad(total, source, retain_graph=keep_graph, allow_unused=True)[0]


@dataclass(frozen=True)
class Backprop(Gradients):
    """The model's own gradient of `forward`, which is the classifier or its `logits`."""

    classifier: Classifier
    forward: Callable[[Tensor], Tensor]

    @property
    def name(self) -> str:
        return "through the model"

    def logits(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return self.forward(x)

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        missing = self.classifier.traits.gradient == "missing"
        logits = self.forward(x if missing else x.requires_grad_())
        return Trace(logits, logits, x, self.classifier.refusals)


@dataclass(frozen=True)
class Wrapper(Gradients):
    inner: Gradients

    @property
    def classifier(self) -> Classifier:  # type: ignore[override]
        return self.inner.classifier

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def cost(self) -> int:
        return self.inner.cost

    def logits(self, x: Tensor) -> Tensor:
        return self.inner.logits(x)

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        return self.inner.trace(x, softness)


def trial_read(gradients: Gradients, x: Tensor, softness: Softness | None = None) -> Reading:
    """The gradient of a mix of all margins, in which no class can go unnoticed."""

    def mix(logits: Tensor) -> Tensor:
        logits = logits.reshape(len(logits), -1)
        weights = torch.linspace(-1, 1, logits.shape[1], device=logits.device) ** 3
        return (widen(logits) * weights).sum(1)

    return next(gradients.read(x, [mix], softness))
