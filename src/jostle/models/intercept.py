"""Watch the operations of a forward pass, to look past those that hide gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_SQUASHES = {"softmax", "sigmoid", "tanh", "special_softmax", "special_expit"}
_ROUNDINGS = {"round", "floor", "ceil", "trunc"}


class LastSquash(TorchFunctionMode):
    """Remembers the last softmax, sigmoid or tanh, whose input ranks classes as its output does."""

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[str, Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in _SQUASHES and args:
            self._last = (name, args[0], result)
        return result

    def behind(self, scores: Tensor) -> tuple[str, Tensor] | None:
        """The name and input of the squash that made `scores`, if one did."""
        if self._last is None:
            return None
        name, before, after = self._last
        if after.numel() != scores.numel() or not after.reshape(scores.shape).equal(scores):
            return None
        return name, before.reshape(scores.shape)


class StraightThroughRounding(TorchFunctionMode):
    """Gives rounding operations the gradient of the identity. Their values do not change."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _ROUNDINGS and args and args[0].requires_grad:
            return result.detach() + (args[0] - args[0].detach())
        return result
