"""Other backward passes for a model whose own one misleads (BPDA; Athalye et al., 2018)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from jostle.models.gradients.base import Gradients, Objective, Reading, Softness, Trace, Wrapper


@dataclass(frozen=True)
class Skipping(Wrapper):
    """Takes the gradient at the `entry`-th tensor of the input's shape that a layer receives.

    That leaves out the steps before it, such as JPEG compression, as if they were the identity.
    """

    entry: int

    @property
    def name(self) -> str:
        return f"past the model's first steps (up to layer input {self.entry + 1})"

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        entries = Entries(x.requires_grad_(), tapped=self.entry)
        with register_module_forward_pre_hook(entries.before):
            trace = self.inner.trace(x.detach(), softness)
        return replace(trace, source=x)


@dataclass(frozen=True)
class Guided(Wrapper):
    """The whole model's logits, with the losses and gradients of a stand-in for it."""

    guide: Gradients
    stand_in: str = "its inner network"

    @property
    def name(self) -> str:
        return f"{self.guide.name}, by way of {self.stand_in}"

    @property
    def cost(self) -> int:
        return 2 * self.inner.cost

    def read(
        self, x: Tensor, objectives: Sequence[Objective], softness: Softness | None = None
    ) -> Iterator[Reading]:
        logits = self.inner.logits(x)
        return (replace(one, logits=logits) for one in self.guide.read(x, objectives, softness))


class Entries:
    """Lists the tensors of the input's shape that layers receive, and links one to the input."""

    def __init__(self, x: Tensor, tapped: int | None = None) -> None:
        self._x = x
        self.seen: list[Tensor] = []
        self._shapes, self._tapped = (x.shape, x.flatten(1).shape), tapped

    def before(self, _: nn.Module, args: tuple[Any, ...]) -> Any:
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
        nothing = (self._x - self._x.detach()).reshape(entering.shape).to(entering)
        return (entering.detach() + nothing, *args[1:])
