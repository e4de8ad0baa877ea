"""The slope of a curve: the mean of two secants (f(z + w) − f(z − w)) / 2w."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardsigmoid

from jostle.models.smoothing.curves import COMMON_UNITS, Curve, Kind, Threshold, wide

_NEAR, _FAR = 1.5, 4.0  # in widths; together they give a ReLU nearly the slope of a sigmoid
TINY = 1e-15

STRETCHES = {"silu": 2.0, "gelu": 3.2}  # for each width, to rise as fast as a smoothed ReLU


class Widths(ABC):
    """How wide the secants are in one forward pass. It is asked once for each layer, in order."""

    @abstractmethod
    def of(self, z: Tensor, kind: Kind) -> tuple[Tensor, Tensor, bool]:
        """A width for each row of `z`, a shift for each unit, and whether no width is zero."""

    @abstractmethod
    def stretch(self, z: Tensor, name: str) -> Tensor:
        """SiLU and GELU are smoothed ReLUs already, so they get their slope at z / stretch."""


class Link(torch.autograd.Function):
    """A node with a given elementwise slope. Its values mean nothing."""

    @staticmethod
    def forward(ctx: Any, node: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(slope)
        return slope.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # The first factor decides the memory layout, and the slope has that of the activations.
        return ctx.saved_tensors[0] * gradient, None


def node_of(curve: Curve, shape: torch.Size, widths: Widths) -> Tensor:
    """The curve's result, of that shape, as a node."""
    source = curve.source
    if curve.kind is Kind.PLAIN:
        source.node.data = source.values
        return curve(source.node)
    if curve.name in COMMON_UNITS:
        (given, *rest), node, z = curve.args, source.node, source.values
        if isinstance(given, Curve):
            z = (node := node_of(given, shape, widths)).data
        slope = unit_slope(curve.name, lambda z: curve.function(z, *rest), z, curve.options, widths)
        return Link.apply(node, slope)
    z = source.values.to(wide(source.values.dtype))
    slope, reach = _slope(curve, z, shape, *widths.of(z, curve.kind))
    node, gate = Link.apply(source.node, slope), curve.gate or curve
    if threshold := gate.threshold:
        moved = _by_rank(gate, threshold, z, reach) if threshold.node is None else threshold.node
        node = node + Link.apply(moved, _by_threshold(curve, threshold, z, reach))
    return node


def unit_slope(
    name: str, unit: Callable[[Tensor], Tensor], z: Tensor, options: dict[str, Any], widths: Widths
) -> Tensor:
    """The commonest units have a closed form, which takes far fewer operations than secants."""
    z = z.to(wide(z.dtype))
    if name in STRETCHES:
        backward: Callable[..., Tensor] = getattr(torch.ops.aten, f"{name}_backward")
        return backward(torch.ones_like(z), z / widths.stretch(z, name), **options)
    width, shift, all_soft = widths.of(z, Kind.BENT)
    if name == "relu":
        return _relu_slope(z, width, shift)
    return _slope(unit, z, z.shape, width, shift, all_soft)[0]


def soft_softmax(scores: Tensor, axis: int, widths: Widths, kind: Kind = Kind.BENT) -> Tensor:
    """Softer where an attack moves the scores further than it responds. A step is an argmax."""
    width, shift, _ = widths.of(scores.detach(), kind)
    temperature = width * shift.expand_as(scores).mean(axis, keepdim=True)
    return (scores / temperature.clamp_min(1 if kind is Kind.BENT else TINY)).softmax(axis)


def _slope(
    function: Any, z: Tensor, shape: torch.Size, width: Tensor, shift: Tensor, all_soft: bool
) -> tuple[Tensor, Tensor]:
    """The slope, and the reach of its secants. A row without width gets the true slope."""
    reach = width.clamp_min(TINY) * shift
    slope = _secants(function, z, reach)
    if not all_soft:
        slope = slope.where(width > 0, true_slope(function, z.expand(shape)))
    return slope, reach


def _secants(function: Callable[[Tensor], Tensor], z: Tensor, reach: Tensor) -> Tensor:
    slopes = []
    for factor in (_NEAR, _FAR):
        above, below = z.add(reach, alpha=factor), z.sub(reach, alpha=factor)
        rise = function(above).to(z.dtype) - function(below).to(z.dtype)
        slopes.append(rise.div_(above.sub_(below)))
    return slopes[0].lerp_(slopes[1], 0.5).nan_to_num_(0, 0, 0)


def true_slope(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """Zero where it is not finite, so that one unit cannot spoil the whole gradient."""
    if torch.compiler.is_compiling():
        return torch.func.grad(lambda z: function(z).sum())(z).nan_to_num(0, 0, 0)
    z = z.detach().requires_grad_()
    return torch.autograd.grad(function(z).sum(), z)[0].nan_to_num(0, 0, 0)


def _relu_slope(z: Tensor, width: Tensor, shift: Tensor) -> Tensor:
    # At width 0 the ramp is infinite, and the offset makes it negative at z = 0.
    ramp = z.new_full((), -TINY).addcdiv(z, shift, value=1.5 / _FAR).div_(width)
    knee = 1.5 * _NEAR / _FAR
    return hardsigmoid(ramp.add_(ramp.clamp(-knee, knee), alpha=_FAR / _NEAR), inplace=True)


def _by_threshold(curve: Curve, threshold: Threshold, z: Tensor, reach: Tensor) -> Tensor:
    return _secants(lambda moved: curve(z, {threshold: moved}), threshold.values.to(z), reach)


def _by_rank(gate: Curve, threshold: Threshold, z: Tensor, reach: Tensor) -> Tensor:
    """The k-th largest moves with all the units near it, so that k stay above it."""
    shape = threshold.values.shape
    crossing = Link.apply(gate.source.node, _secants(gate, z, reach)).sum_to_size(shape)
    density = _by_threshold(gate, threshold, z, reach).sum_to_size(shape)
    return Link.apply(crossing, (-1 / density).nan_to_num_(0, 0, 0))
