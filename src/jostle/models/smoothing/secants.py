"""The slope of a curve: the mean of two secants (f(z + w) − f(z − w)) / 2w."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardsigmoid

from jostle.devices import surely
from jostle.models.smoothing.curves import Curve, Kind, Threshold, wide

_NEAR, _FAR = 1.5, 4.0  # in widths; together they give a ReLU nearly the slope of a sigmoid
TINY = 1e-15

Widths = Callable[[Tensor, Kind], tuple[Tensor, Tensor]]
"""The inputs of a layer of units to (a width for each row, a shift for each unit)."""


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
    if curve.is_relu:
        return Link.apply(source.node, relu_slope(source.values, widths))
    z = source.values.to(wide(source.values.dtype))
    width, shift = widths(z, curve.kind)
    reach = width.clamp_min(TINY) * shift
    slope = _secants(curve, z, reach)
    if curve.kind is Kind.BENT and not surely(width, Tensor.bool):
        slope = slope.where(width > 0, true_slope(curve, z.expand(shape)))
    node, gate = Link.apply(source.node, slope), curve.gate or curve
    if threshold := gate.threshold:
        moved = _by_rank(gate, threshold, z, reach) if threshold.node is None else threshold.node
        node = node + Link.apply(moved, _by_threshold(curve, threshold, z, reach))
    return node


def _secants(function: Callable[[Tensor], Tensor], z: Tensor, reach: Tensor) -> Tensor:
    slopes = []
    for factor in (_NEAR, _FAR):
        above, below = z.add(reach, alpha=factor), z.sub(reach, alpha=factor)
        rise = function(above).to(z.dtype) - function(below).to(z.dtype)
        slopes.append(rise.div_(above.sub_(below)))
    return slopes[0].lerp_(slopes[1], 0.5).nan_to_num_(0, 0, 0)


def true_slope(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """Zero where it is not finite, so that one unit cannot spoil the whole gradient."""
    z = z.detach().requires_grad_()
    return torch.autograd.grad(function(z).sum(), z)[0].nan_to_num(0, 0, 0)


def relu_slope(z: Tensor, widths: Widths) -> Tensor:
    """The secants in closed form and in few passes over memory, since most units are ReLUs."""
    z = z.to(wide(z.dtype))
    width, shift = widths(z, Kind.BENT)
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
