"""Gradients under `torch.compile`, at a few fixed batch sizes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from jostle.models.classifier import Model
from jostle.models.gradients.base import Backprop, Softness, Trace, Wrapper
from jostle.models.outputs import scores_in
from jostle.models.smoothing import Shifts, SmoothedUnits
from jostle.rows import map_leaves

_SIZE_DIVISORS = (16, 4, 1)


def new_compilation(device: torch.device) -> Callable[..., Any]:
    """Each size is compiled when it is first needed. On a GPU it is replayed as a CUDA graph."""
    # PyTorch limits the compilations for each code object, so every run gets its own.
    own_copy = FunctionType(_call.__code__.replace(), _call.__globals__)
    mode = "reduce-overhead" if device.type == "cuda" else None
    return torch.compile(own_copy, fullgraph=True, dynamic=False, mode=mode)


@dataclass(frozen=True)
class Compiled(Wrapper):
    """For batches of up to `most` rows. Reads without a gradient stay uncompiled."""

    compilation: Callable[..., Any]
    most: int

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        return self.trace_smoothed(x, None, x.new_zeros(len(x)))

    def trace_smoothed(self, x: Tensor, shifts: Shifts | None, width: Tensor) -> Trace:
        """With `SmoothedUnits` compiled into the graph, if there are `shifts`."""
        plain, rows = self.classifier, len(x)
        size = min(size for part in _SIZE_DIVISORS if (size := max(self.most // part, 1)) >= rows)

        def model(*positional: Tensor, **named: Tensor) -> Tensor:
            padded = map_leaves(
                lambda rows: _padded(rows, size), (positional, named, width.float())
            )
            # The next replay of a CUDA graph overwrites its results, the gradient too.
            padded[0][0].register_hook(Tensor.clone)
            with torch.compiler.set_stance("default"), _frozen(plain.modules):
                return scores_in(self.compilation(plain.model, *padded, shifts), size)[:rows]

        plain.passes.forward += size - rows
        plain.passes.backward += size - rows
        if plain.device.type == "cuda":
            torch.compiler.cudagraph_mark_step_begin()
        compiled = replace(plain, model=model)
        return Backprop(compiled, compiled).trace(x, None)


def _frozen(modules: Sequence[nn.Module]) -> ExitStack:
    """A compiled backward pass computes every gradient that could be asked for."""
    stack = ExitStack()
    for weight in chain.from_iterable(module.parameters() for module in modules):
        if weight.requires_grad:
            stack.callback(weight.requires_grad_(False).requires_grad_)
    return stack


def _call(model: Model, positional: Any, named: Any, width: Tensor, shifts: Shifts | None) -> Any:
    with SmoothedUnits(shifts.widths(width, all_soft=False)) if shifts else nullcontext():
        return model(*positional, **named)


def _padded(rows: Tensor, size: int) -> Tensor:
    """Always a copy in a standard layout, since other strides would be compiled anew."""
    last = rows.ndim == 4 and not rows.is_contiguous()
    padded = torch.cat([rows, rows[-1:].detach().expand(size - len(rows), *rows.shape[1:])])
    return padded.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)
