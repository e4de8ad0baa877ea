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
    """A forward pass. `output` holds the model's logits, and is differentiated by `source`."""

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
            # Autograd refuses to let a loss change the result of a split in place.
            logits = trace.output.split(rows)[0]
        for done, objective in enumerate(objectives):
            with torch.enable_grad():
                value = objective(logits)
                # Summing, not averaging, keeps each row independent of the batch's size.
                total = value.sum()
            try:
                found = self._differentiate(total, trace, keep_graph=done + 1 < len(objectives))
            except RuntimeError as error:
                if not (trace.refusals and trace.refusals.learn(error)):
                    raise
                break
            gradient = torch.zeros_like(x) if found is None else found[:rows].to(x)
            yield Reading(logits.detach(), value.detach(), gradient, found is not None)
        else:
            return
        del trace, logits, value, total  # the refused pass still holds a part of its graph
        yield from self.read(x, objectives[done:], softness)

    def _differentiate(self, total: Tensor, trace: Trace, keep_graph: bool) -> Tensor | None:
        source = trace.source
        if not (trace.output.requires_grad and source.requires_grad):
            return None
        self.classifier.passes.backward += len(source)
        if trace.refusals and trace.refusals.reentrant:
            # In two parts, so that the weights of a user's loss collect no gradient.
            by_output = torch.autograd.grad(total, trace.output, retain_graph=keep_graph)
            source.grad = None
            trace.output.backward(by_output, retain_graph=keep_graph)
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
        if self.classifier.traits.gradient != "missing":
            x.requires_grad_()
        return Trace(self.forward(x), x, self.classifier.refusals)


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
