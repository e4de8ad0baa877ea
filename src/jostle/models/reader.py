"""Read logits and input gradients from a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from jostle.models.classifier import Passes
from jostle.models.softening import SoftRelus, Swings

Objective = Callable[[Tensor], Tensor]
"""Logits to one value per row."""

Trace = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]
"""Inputs to (logits, the output to differentiate, the tensor to differentiate by)."""

Watching = AbstractContextManager[Any]


@dataclass(frozen=True)
class Reading:
    logits: Tensor
    value: Tensor
    gradient: Tensor


@dataclass(frozen=True)
class Reader:
    """The search's view of a model, which may differ from the verifier's in helpful ways.

    `trace` replaces the backward pass. With several `draws`, a random model is averaged.
    Without `swings`, no ReLU is softened.
    """

    forward: Callable[[Tensor], Tensor]
    passes: Passes
    trace: Trace | None = None
    draws: int = 1
    swings: Swings | None = None
    faster_read: Callable[[Tensor, Objective, Tensor | None], Reading] | None = None

    def logits(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return _mean([self.forward(x) for _ in range(self.draws)])

    def read(self, x: Tensor, objective: Objective, steepness: Tensor | None = None) -> Reading:
        """Logits, objective and gradient. A missing gradient reads as zero."""
        if self.faster_read is not None:
            return self.faster_read(x, objective, steepness)
        readings = [
            next(self.read_each(x, [objective], self._relus(steepness))) for _ in range(self.draws)
        ]
        return Reading(
            _mean([reading.logits for reading in readings]),
            _mean([reading.value for reading in readings]),
            _mean([reading.gradient for reading in readings]),
        )

    def read_each(
        self, x: Tensor, objectives: Sequence[Objective], watcher: Watching | None = None
    ) -> Iterator[Reading]:
        """One forward pass, then one backward pass for each objective."""
        logits, output, source = self.traced(x, watcher)
        # The loss sees the model's own logits, also where another output is differentiated.
        scores = logits.detach().clone().requires_grad_()
        for remaining, objective in zip(range(len(objectives), 0, -1), objectives, strict=True):
            with torch.enable_grad():
                value = objective(scores)
                # Summing, not averaging, keeps each row independent of the batch's size.
                (weights,) = torch.autograd.grad(value.sum(), scores)
            gradient = self._pull_back(weights, output, source, keep_graph=remaining > 1)
            gradient = torch.zeros_like(x) if gradient is None else gradient.to(x).reshape(x.shape)
            yield Reading(logits.detach(), value.detach(), gradient)

    def traced(self, x: Tensor, watcher: Watching | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The forward half of a read."""
        with torch.enable_grad(), watcher or nullcontext():
            return (self.trace or self._trace_plainly)(x.detach())

    def _relus(self, steepness: Tensor | None) -> Watching:
        if self.swings is None or steepness is None:
            return nullcontext()
        return SoftRelus(self.swings.inverses, steepness)

    def _trace_plainly(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = self.forward(x.requires_grad_())
        return logits, logits, x

    def _pull_back(
        self, weights: Tensor, output: Tensor, source: Tensor, keep_graph: bool
    ) -> Tensor | None:
        if not output.requires_grad:
            return None
        self.passes.backward += len(output)
        return torch.autograd.grad(
            output, source, weights.to(output), retain_graph=keep_graph, allow_unused=True
        )[0]


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)
