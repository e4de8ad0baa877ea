"""Chains of pointwise operations on one tensor, each taken as one function.

That is why `x * (x > 0)` and `(x + |x|) / 2` get the slope of a ReLU, and why a straight-through
estimator is not counted twice.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from jostle.models.smoothing.aten import Op

COMPARISONS = {"gt", "ge", "lt", "le"}
_STEPS = COMPARISONS | {"eq", "ne", "sign", "sgn", "signbit", "heaviside"}
_ROUNDINGS = {"round", "floor", "ceil", "trunc"}
_PLAIN = {"add", "sub", "rsub", "mul", "div", "floor_divide", "neg", "exp", "pow", "clone"}
_PLAIN |= _ROUNDINGS | {"_to_copy", "copy", "where", "masked_fill"}
HALF_LINE = {"log", "log2", "log10", "sqrt", "rsqrt"}
COMMON_UNITS = {"relu", "leaky_relu", "relu6", "hardtanh", "elu", "softplus"}
COMMON_UNITS |= {"silu", "gelu", "mish", "tanh", "sigmoid"}


class Kind(IntEnum):
    PLAIN = 0  # the true slope says all
    BENT = 1
    STEP = 2


@dataclass(frozen=True, eq=False)
class Source:
    """The argument of a curve: its node in the graph, and its values."""

    node: Tensor
    values: Tensor


@dataclass(frozen=True, eq=False)
class Threshold:
    """What many units are compared with, where that depends on the input too."""

    values: Tensor
    node: Tensor | None
    """None if it is one of the units by rank, such as the k-th largest."""


@dataclass(frozen=True, eq=False)
class Curve:
    source: Source
    kind: Kind
    function: Callable[..., Any]
    args: tuple[Any, ...]
    """Constants, the source, other curves of it, or a threshold."""
    gate: "Curve | None" = None
    """An earlier comparison with a threshold."""
    name: str = ""
    """The name of its last operation, if all before it only add a bias or copy."""
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, op: Op, source: Source, args: list[Any], kwargs: dict[str, Any]) -> "Curve":
        if op.name == "clone" and isinstance(args[0], Curve):
            return args[0]
        if op.name in _STEPS or kwargs.get("dtype") is torch.bool:
            kind = Kind.STEP
        elif op.name == "div" and isinstance(args[1], Curve | Source):
            kind = Kind.BENT
        else:
            kind = Kind.PLAIN if op.name in _PLAIN else Kind.BENT
        inner = [arg for arg in args if isinstance(arg, Curve)]
        gate = next(filter(None, (c if c.threshold else c.gate for c in inner)), None)
        kind = max([kind, *(curve.kind for curve in inner)])
        if op.name == "mul" and (z := _gated_by_its_sigmoid(*args)):
            return cls(source, kind, torch.nn.functional.silu, (z,), name="silu")
        name = op.name if all(curve.name in ("add", "_to_copy") for curve in inner) else ""
        return cls(source, kind, relaxed(op, kwargs), tuple(args), gate, name, kwargs)

    @property
    def threshold(self) -> Threshold | None:
        return next((arg for arg in self.args if isinstance(arg, Threshold)), None)

    def __call__(self, z: Tensor, known: dict[Any, Tensor] | None = None) -> Tensor:
        """`known` holds the curves that were already evaluated, and any moved threshold."""
        known = {} if known is None else known
        if self not in known:
            value = self.function(*(_value(arg, z, known) for arg in self.args))
            known[self] = value[0] if isinstance(value, tuple) else value
        return known[self]


def _gated_by_its_sigmoid(first: Any, second: Any) -> Any:
    """The argument of a SiLU that is written out as z · σ(z), or None."""
    z, gate = (second, first) if getattr(first, "name", "") == "sigmoid" else (first, second)
    is_silu = isinstance(z, Source) and getattr(gate, "name", "") == "sigmoid"
    return z if is_silu and isinstance(gate.args[0], Source) else None


def _value(arg: Any, z: Tensor, known: dict[Any, Tensor]) -> Any:
    if isinstance(arg, Threshold):
        return known.get(arg, arg.values)
    if isinstance(arg, Curve):
        return arg(z, known)
    return z if isinstance(arg, Source) else arg


def joins_curves(op: Op, args: tuple[Any, ...]) -> bool:
    """Whether the operation is pointwise, and defined wherever the ends of a secant may lie."""
    if op.name == "pow":
        return isinstance(args[1], int | float) and args[1] >= 0 and args[1] % 1 == 0
    return op.pointwise and op.name not in HALF_LINE


def rounds(op: Op, kwargs: dict[str, Any]) -> bool:
    if op.name == "_to_copy":
        return not (kwargs.get("dtype") or torch.float32).is_floating_point
    by_name = op.name in _ROUNDINGS or op.name.startswith(("floor_divide", "fake_quantize"))
    return by_name or bool(kwargs.get("rounding_mode"))


def relaxed(op: Op, kwargs: dict[str, Any]) -> Callable[..., Any]:
    """The operation on real numbers. Seen from afar, rounding is the identity."""
    if op.name == "_to_copy" and kwargs.get("dtype") is torch.bool:
        return lambda z: z != 0
    if op.name in _ROUNDINGS or op.name == "_to_copy":
        return lambda z: z.to(kwargs.get("device"), wide(z.dtype), copy=True)
    if op.name == "copy":
        return lambda old, new, *_: new.to(old.device, wide(new.dtype), copy=True).expand_as(old)
    if op.name in ("div", "floor_divide"):
        return torch.div
    return lambda *args: op.pure(*args, **kwargs)


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)
