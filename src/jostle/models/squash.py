"""Find the logits behind a softmax, or another saturating function that a model ends in."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_TO_PROBABILITY = {"softmax", "sigmoid", "special_softmax", "special_expit"}
_SQUASHES = _TO_PROBABILITY | {"tanh", "hardtanh", "softsign", "clamp", "clip", "log_softmax"}
_RESHAPES = {"reshape", "view", "squeeze", "unsqueeze", "flatten", "contiguous", "float", "to"}
_RISING = {"log", "exp", "add", "sub", "mul", "div"}  # with one positive number, if any


@dataclass(frozen=True)
class Squash:
    """A saturating function whose input `before` ranks the classes as the model's output does."""

    name: str
    before: Tensor
    after: Tensor
    is_probability: bool


class FinalSquash(TorchFunctionMode):
    """Follows each squash through the order-keeping operations after it."""

    def __init__(self) -> None:
        super().__init__()
        self._last: Squash | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, last = getattr(func, "__name__", ""), self._last
        if not args or not isinstance(args[0], Tensor):
            return result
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
