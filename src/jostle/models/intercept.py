"""Watch the operations of a forward pass, to look past those that hide gradients.

None of this changes a value that the model computes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TO_PROBABILITY = {"softmax", "sigmoid", "special_softmax", "special_expit"}
_SQUASHES = _TO_PROBABILITY | {"tanh", "hardtanh", "softsign", "clamp", "clip", "log_softmax"}
_RESHAPES = {"reshape", "view", "squeeze", "unsqueeze", "flatten", "contiguous", "float", "to"}
_RISING = {"log", "exp", "add", "sub", "mul", "div"}  # with one positive number, if any
_ROUNDINGS = ("RoundBackward", "FloorBackward", "CeilBackward", "TruncBackward")


class _Watcher(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        def run() -> Any:
            return func(*args, **(kwargs or {}))

        if not args or not isinstance(args[0], Tensor):
            return run()
        return self._around(getattr(func, "__name__", ""), args, run)

    def _around(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Squash:
    """A saturating function whose input `before` ranks the classes as the model's output does."""

    name: str
    before: Tensor
    after: Tensor
    is_probability: bool


class FinalSquash(_Watcher):
    """Follows each squash through the order-keeping operations after it."""

    def __init__(self) -> None:
        super().__init__()
        self._last: Squash | None = None

    def _around(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        result, last = run(), self._last
        follows = last is not None and args[0] is last.after
        constants = not any(isinstance(arg, Tensor) for arg in args[1:])
        positive = all(isinstance(arg, int | float) and arg > 0 for arg in args[1:])
        keeps_order = (constants and name in _SQUASHES) or (positive and name in _RISING)
        if last and follows and name in _RESHAPES:
            self._last = replace(last, after=result)
        elif last and follows and keeps_order:
            self._last = replace(last, after=result, is_probability=name in _TO_PROBABILITY)
        elif name in _SQUASHES and constants:
            self._last = Squash(name, args[0], result, name in _TO_PROBABILITY)
        return result

    def behind(self, scores: Tensor) -> Squash | None:
        """The squash that made `scores`, if one did."""
        last = self._last
        if last is None or last.after.numel() != scores.numel():
            return None
        same = last.after.reshape(scores.shape).to(scores).allclose(scores, 0, 0, equal_nan=True)
        return replace(last, before=last.before.reshape(scores.shape).to(scores)) if same else None


class StraightThroughRounding(_Watcher):
    """Gives rounding the gradient of the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.found = False

    def _around(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        result = run()
        node = result.grad_fn if isinstance(result, Tensor) else None
        if node is not None and node.name().startswith(_ROUNDINGS):
            node.register_hook(lambda _, incoming: incoming)
            self.found = True
        return result


class SoftRelu(_Watcher):
    """Lets gradient through ReLUs that are nearly on, as a softplus would.

    `softness` is the ramp's width for each row, in units of that row's spread in the layer.
    """

    def __init__(self, softness: Tensor) -> None:
        super().__init__()
        self._softness = softness

    def _around(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        before = args[0]
        if name not in ("relu", "relu_") or not self._applies_to(before):
            return run()
        slope = self._slope(before.detach())  # first, since the ReLU may work in place
        result = run()
        if result.grad_fn is not None and result.grad_fn.name().startswith("ReluBackward"):
            result.grad_fn.register_hook(
                lambda _, incoming: None if incoming[0] is None else (incoming[0] * slope,)
            )
        return result

    def _applies_to(self, before: Tensor) -> bool:
        by_row = before.ndim > 1 and len(before) == len(self._softness)
        return by_row and before.requires_grad and before.numel() > len(before)

    def _slope(self, before: Tensor) -> Tensor:
        axes, wide = tuple(range(1, before.ndim)), torch.promote_types(before.dtype, torch.float32)
        size = torch.linalg.vector_norm(before, dim=axes, keepdim=True, dtype=wide)
        mean = before.mean(axes, keepdim=True, dtype=wide)
        spread = (size.square() / before[0].numel() - mean.square()).clamp_min(0).sqrt()
        width = spread * self._softness.to(spread).view_as(spread)
        # The cut keeps subnormal numbers, which are slow, out of the backward pass.
        ramp = (before / width.clamp_min(1e-30)).clamp_(-12, 20).sigmoid_()
        return ramp.to(before.dtype)
