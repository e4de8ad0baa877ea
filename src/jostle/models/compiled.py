"""A model under `torch.compile`, with its soft ReLUs, at a few fixed batch sizes."""

from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from jostle.models.classifier import Model, Passes
from jostle.models.outputs import scores_in
from jostle.models.softening import STEEPEST, Swings, TraceableSoftRelus

_SIZE_DIVISORS = (16, 4, 1)


class Compiled:
    """Each size is compiled when it is first needed. On a GPU it is replayed as a CUDA graph."""

    def __init__(self, device: torch.device, passes: Passes) -> None:
        self._replays, self._passes = device.type == "cuda", passes
        # PyTorch limits the compilations for each code object, so every run gets its own.
        own_copy = FunctionType(_softly.__code__.replace(), _softly.__globals__)
        mode = "reduce-overhead" if self._replays else None
        self._function = torch.compile(own_copy, fullgraph=True, dynamic=False, mode=mode)

    def __call__(
        self, model: Model, x: Tensor, swings: Swings | None, steepness: Tensor | None, most: int
    ) -> Tensor:
        """The logits of `x`, which has up to `most` rows, for one backward pass."""
        rows = len(x)
        size = min(size for part in _SIZE_DIVISORS if (size := max(most // part, 1)) >= rows)
        if steepness is None:
            steepness = torch.full((rows,), STEEPEST, device=x.device)
        self._passes.forward += size - rows
        self._passes.backward += size - rows
        if self._replays:
            torch.compiler.cudagraph_mark_step_begin()
        with torch.compiler.set_stance("default"):
            inverses = swings.inverses if swings else ()
            output = self._function(model, _padded(x, size), inverses, _padded(steepness, size))
        return scores_in(output, size)[:rows]


def _softly(model: Model, x: Tensor, inverses: tuple[Tensor, ...], steepness: Tensor) -> Any:
    if not inverses:
        return model(x)
    with TraceableSoftRelus(inverses, steepness):
        return model(x)


def _padded(rows: Tensor, size: int) -> Tensor:
    """Always a copy in a standard layout, since other strides would be compiled anew."""
    last = rows.ndim == 4 and not rows.is_contiguous()
    padded = torch.cat([rows, rows[-1:].detach().expand(size - len(rows), *rows.shape[1:])])
    return padded.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)
