"""Smooth the common units in the model's own graph, which spares all work on other operations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from jostle.models.smoothing.curves import COMMON_UNITS
from jostle.models.smoothing.secants import STRETCHES, Link, Widths, soft_softmax, unit_slope

_NAMES = {
    getattr(module, spelling): name
    for name in (*COMMON_UNITS, "softmax")
    for module in (torch, functional, Tensor)
    for spelling in (name, f"{name}_")
    if hasattr(module, spelling)
}


class SmoothedUnits(TorchFunctionMode):
    """Blind to any other spelling of a unit, so it notes all `functions` that the model calls."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self._widths, self._compiling = widths, torch.compiler.is_compiling()
        self.functions: set[object] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._compiling:
            self.functions.add(func)
        if func in _NAMES and args and args[0].requires_grad:
            return self._smoothed(_NAMES[func], func, args, kwargs or {})
        return func(*args, **kwargs) if kwargs else func(*args)

    def _smoothed(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        z, rest = args[0], args[1:]
        if name == "softmax":
            soft = soft_softmax(z, rest[0] if rest else kwargs["dim"], self._widths)
            own: Tensor = func(z.detach(), *rest, **kwargs)
            return (soft - soft.detach()).to(own.dtype).add_(own)
        options = {key: value for key, value in kwargs.items() if key != "inplace"}
        if name in STRETCHES and not self._compiling:
            result = func(saved := z.clone(), **options)
            saved.data.div_(self._widths.stretch(z, name))  # where autograd will read the slope
            return z.copy_(result) if kwargs.get("inplace") else result
        slope = unit_slope(
            name, lambda z: func(z.clone(), *rest, **kwargs), z.detach(), options, self._widths
        )
        if not self._compiling:
            return _Unit.apply(z, slope, lambda: func(*args, **kwargs))
        # The compiler cannot follow that function, and fuses these operations anyway.
        own = func(given := z.detach().clone(), *rest, **kwargs)
        result = own + ((z - z.detach()) * slope).to(own.dtype)
        return z.copy_(result) if own is given else result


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
