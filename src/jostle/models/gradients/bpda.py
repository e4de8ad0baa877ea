"""Other backward passes for a model whose own one misleads (BPDA; Athalye et al., 2018)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from jostle.models.classifier import Classifier
from jostle.models.gradients.base import Backprop, Softness, Trace, Wrapper
from jostle.models.watcher import Watcher

_ROUNDINGS = ("RoundBackward", "FloorBackward", "CeilBackward", "TruncBackward")


@dataclass(frozen=True)
class StraightThrough(Wrapper):
    """Gives rounding the gradient of the identity."""

    roundings: set[str] = field(default_factory=set)
    """The kinds that it has met."""

    @property
    def name(self) -> str:
        return "straight through rounding"

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        with _Roundings(self.roundings):
            return self.inner.trace(x, softness)


@dataclass(frozen=True)
class Skipping(Wrapper):
    """Takes the gradient at the `entry`-th tensor of the input's shape that a layer receives.

    That leaves out the steps before it, such as JPEG compression, as if they were the identity.
    """

    entry: int

    @property
    def name(self) -> str:
        return f"straight through the model's first steps, up to entry {self.entry}"

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        entries = Entries(x, tapped=self.entry)
        with register_module_forward_pre_hook(entries.before):
            trace = self.inner.trace(x, softness)
        return replace(trace, source=x.detach() if entries.leaf is None else entries.leaf)


@dataclass(frozen=True)
class Surrogate(Wrapper):
    """The model's logits, with the gradients of a stand-in that the user gives."""

    surrogate: Classifier

    @property
    def name(self) -> str:
        return "from the surrogate"

    @property
    def cost(self) -> int:
        return 2 * self.inner.cost

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        logits = self.inner.logits(x)
        trace = Backprop(self.surrogate, self.surrogate.logits).trace(x, softness)
        return replace(trace, logits=logits)


class Entries:
    """Lists the tensors of the input's shape that layers receive, and taps one."""

    def __init__(self, x: Tensor, tapped: int | None = None) -> None:
        self.leaf: Tensor | None = None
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
        if self.leaf is None:
            self.leaf = entering.detach().requires_grad_()
        return (self.leaf.clone(), *args[1:])


class _Roundings(Watcher):
    def __init__(self, met: set[str]) -> None:
        super().__init__()
        self._met = met

    def _around(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        result = run()
        node = result.grad_fn if isinstance(result, Tensor) else None
        if node is not None and node.name().startswith(_ROUNDINGS):
            node.register_hook(lambda _, incoming: incoming)
            self._met.add(node.name())
        return result
