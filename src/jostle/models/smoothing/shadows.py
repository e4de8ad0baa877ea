"""A second autograd graph beside the model's own, which also runs through steps and `detach`."""

import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cache
from typing import Any

import torch
from torch import Tensor

from jostle.models.smoothing.aten import values
from jostle.models.smoothing.curves import Curve, Source, Threshold, wide
from jostle.models.smoothing.secants import Widths, node_of

_Layout = tuple[torch.Size, tuple[int, ...], int]


class Past(Flag):
    """What lies between the input and a tensor."""

    NOTHING = 0
    STEP = auto()
    CUT = auto()
    RELU = auto()
    RARE_UNIT = auto()
    """Anything that is smoothed, other than a softmax or a common unit on its own."""


@dataclass(frozen=True)
class Choice:
    """An argmax, as a node for the chance of each index."""

    chances: tuple[Tensor, ...]


@dataclass(eq=False)
class Shadow:
    """How a tensor depends on the input."""

    origin: Tensor | Curve | Choice
    """A node of the graph. A curve becomes one when an operation that is not pointwise needs it."""
    past: Past
    differentiable: bool
    """Whether autograd would reach the input from here, if nothing were detached."""
    by_rank: bool = False
    """Whether it holds values picked by their rank."""
    views: dict[_Layout, Tensor] = field(default_factory=dict)


class Shadows:
    """Shadows belong to storages, so that views need no work and see what is written in place.

    A node holds values only while an operation uses it, so it keeps no activation alive.
    """

    def __init__(self, widths: Widths) -> None:
        self.widths = widths
        self._owners = weakref.WeakKeyDictionary[Any, tuple[Shadow, _Layout, torch.dtype]]()
        self._kept = defaultdict[int, list[weakref.ref[Tensor]]](list)  # by the storage's `id`
        self._filled: list[Tensor] = []

    def find(self, tensor: Tensor) -> Shadow | None:
        found = self._owners.get(tensor.untyped_storage()) if _is_dense(tensor) else None
        if found and (found[2] is not tensor.dtype or tensor.is_complex()):
            raise NotImplementedError("Complex numbers and reinterpreted bits are not followed.")
        return found[0] if found else None

    def node(self, tensor: Tensor) -> Tensor:
        """The tensor's place in the graph, filled with its values as real numbers."""
        shadow, whole, _ = self._owners[tensor.untyped_storage()]
        if isinstance(shadow.origin, Curve):
            self._filled.append(shadow.origin.source.node)
            shadow.origin = node_of(shadow.origin, whole[0], self.widths)
        if isinstance(shadow.origin, Choice):  # an index is no quantity
            return tensor.float()
        if (part := layout(tensor)) == whole:
            return self._fill(shadow.origin, tensor)
        if part not in shadow.views:
            node = self._fill(shadow.origin, tensor.data.as_strided(*whole))
            shadow.views[part] = node.as_strided(*part)
        return self._fill(shadow.views[part], tensor)

    def curve(self, tensor: Tensor) -> Curve | Source:
        """The tensor as a pointwise function of the earliest tensor that it is one of."""
        shadow, whole, _ = self._owners[tensor.untyped_storage()]
        if isinstance(shadow.origin, Curve) and layout(tensor) == whole:
            return shadow.origin
        node = self.node(tensor)
        return Source(node, self.keep(node))

    def threshold(self, tensor: Tensor) -> Threshold:
        by_rank = self._owners[tensor.untyped_storage()][0].by_rank
        return Threshold(self.keep(tensor), None if by_rank else self.node(tensor))

    def write(self, tensor: Tensor, shadow: Shadow, in_place: bool = False) -> None:
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        if in_place and tensor.numel() < size:
            tensor, shadow = self._patched(tensor, shadow, size)
        self._owners[tensor.untyped_storage()] = shadow, layout(tensor), tensor.dtype
        if isinstance(shadow.origin, Tensor):
            self._filled.append(shadow.origin)

    def _patched(self, part: Tensor, new: Shadow, size: int) -> tuple[Tensor, Shadow]:
        """The whole storage and its shadow, after a write to a part of it."""
        whole = part.data.as_strided((size,), (1,), 0)
        old = self.find(whole)
        rest = self.node(whole) if old else values(whole).to(wide(whole.dtype))
        self.write(part, new)
        places = torch.arange(size, device=part.device).as_strided(*layout(part))
        node = rest.index_put((places,), self.node(part).to(rest.dtype))
        old = old or new
        return whole, Shadow(node, old.past | new.past, old.differentiable or new.differentiable)

    def _fill(self, node: Tensor, tensor: Tensor) -> Tensor:
        node.data = values(tensor) if tensor.is_floating_point() else tensor.float()
        self._filled.append(node)
        return node

    def drain(self) -> None:
        while self._filled:
            node = self._filled.pop()
            node.data = _empty(node.device)

    def keep(self, tensor: Tensor) -> Tensor:
        """The present values, for later. They are copied only if the model overwrites them."""
        kept = values(tensor)
        if _is_dense(kept):
            self._kept[id(kept.untyped_storage())].append(weakref.ref(kept))
        return kept

    def before_write(self, tensor: Tensor) -> None:
        references = self._kept.pop(id(tensor.untyped_storage()), []) if _is_dense(tensor) else []
        for reference in references:
            if (kept := reference()) is not None:
                kept.data = kept.clone()

    def close(self) -> None:
        """The graph refers to `keep`, and Python cannot collect a cycle through it."""
        self._owners.clear()
        self._filled.clear()


def layout(tensor: Tensor) -> _Layout:
    return tensor.shape, tensor.stride(), int(tensor.storage_offset())


@cache
def _empty(device: torch.device) -> Tensor:
    return torch.empty(0, device=device)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided
