"""Smooth a plain ReLU network in its own graph, which spares all work on its other operations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from jostle.models.smoothing.secants import Link, Widths, relu_slope

_RELUS = {functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}


class SmoothedRelus(TorchFunctionMode):
    """Blind to any other spelling of a unit, so it notes all `functions` that the model calls."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self._widths = widths
        self.functions: set[object] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.functions.add(func)
        kwargs = kwargs or {}
        if func not in _RELUS or not (args and args[0].requires_grad):
            return func(*args, **kwargs)
        slope = relu_slope(args[0].detach(), self._widths)
        return _Unit.apply(args[0], slope, lambda: func(*args, **kwargs))


class _Unit(torch.autograd.Function):
    """The model's own result, with a given slope."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, slope: Tensor, run: Callable[[], Tensor]) -> Tensor:
        ctx.save_for_backward(slope)
        if (result := run()) is z:
            ctx.mark_dirty(z)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return *Link.backward(ctx, gradient), None
