"""Views of a model whose own outputs or gradients would mislead the search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle

from jostle.models.classifier import Classifier
from jostle.models.intercept import StraightThroughRounding
from jostle.models.reader import Reader, Trace
from jostle.models.softening import Swings


@dataclass(frozen=True)
class View:
    """How the search reads a model. The verifier always reads it plainly.

    The backward pass is the model's "own"; its own with "rounding" taken as the identity; one that
    ends at the `entry`-th layer that receives something of the input's shape, to "skip" what lies
    before; that of a model "given" by the user; or "none".
    """

    output: Literal["plain", "log", "unsquashed"] = "plain"
    backward: Literal["own", "rounding", "skip", "given", "none"] = "own"
    entry: int = 0
    draws: int = 1


def reader_for(
    classifier: Classifier,
    view: View,
    surrogate: Classifier | None = None,
    swings: Swings | None = None,
) -> Reader:
    forward = _forward(classifier, view)

    def rounding(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with StraightThroughRounding():
            logits = forward(x.requires_grad_())
        return logits, logits, x

    def skip(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        entries = Entries(x, tapped=view.entry)
        with entries.watching():
            logits = forward(x)
        return logits, logits if entries.leaf.requires_grad else logits.detach(), entries.leaf

    def given(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        assert surrogate is not None
        with torch.no_grad():
            logits = forward(x)
        return logits, surrogate.unsquashed(x.requires_grad_()), x

    def none(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.no_grad():
            logits = forward(x)
        return logits, logits, x

    traces: dict[str, Trace] = {"rounding": rounding, "skip": skip, "given": given, "none": none}
    return Reader(forward, classifier.passes, traces.get(view.backward), view.draws, swings)


def _forward(classifier: Classifier, view: View) -> Callable[[Tensor], Tensor]:
    def log(x: Tensor) -> Tensor:
        probabilities = classifier(x)
        return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()

    choices: dict[str, Callable[[Tensor], Tensor]] = {
        "plain": classifier,
        "log": log,
        "unsquashed": classifier.unsquashed,
    }
    return choices[view.output]


class Entries:
    """Lists the tensors of the input's shape that layers receive, and taps one."""

    def __init__(self, x: Tensor, tapped: int | None = None) -> None:
        self.leaf = x
        self.seen: list[Tensor] = []
        self._shapes, self._tapped = (x.shape, x.flatten(1).shape), tapped

    def watching(self) -> RemovableHandle:
        return register_module_forward_pre_hook(self._before)

    def _before(self, _: nn.Module, args: tuple[Any, ...]) -> Any:
        entering = args[0] if args else None
        if not isinstance(entering, Tensor) or not entering.is_floating_point():
            return None
        if entering.shape not in self._shapes:
            return None
        if not any(entering is earlier for earlier in self.seen):
            self.seen.append(entering)
        if self._tapped is None or self._tapped >= len(self.seen):
            return None
        if entering is not self.seen[self._tapped]:
            return None
        torch.set_grad_enabled(True)  # inside the model's own no_grad, which undoes it on exit
        if not self.leaf.requires_grad:
            self.leaf = entering.detach().requires_grad_()
        return (self.leaf.clone(), *args[1:])
