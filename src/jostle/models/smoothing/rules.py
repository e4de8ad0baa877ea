"""For each kind of operation, how its result depends on its operands in the smoothed model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from jostle.models.smoothing import aten, curves
from jostle.models.smoothing.curves import COMPARISONS, Curve, Kind, Source, Threshold, wide
from jostle.models.smoothing.secants import Link, node_of, soft_softmax, true_slope
from jostle.models.smoothing.shadows import Choice, Past, Shadows, layout

_ARITHMETIC = {"sum", "mean", "cat", "stack", "add", "sub", "mul", "div", "copy"}
_LOOKUPS = {"index", "index_select", "gather", "embedding", "scatter", "eq"}
_MOST_CHOICES = 128  # a look-up is repeated for each


@dataclass
class Call:
    """An operation on `operands` that depend on the input."""

    op: aten.Op
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[Tensor]
    shadows: Shadows
    adds: Past = Past.NOTHING

    def real(self, tensor: Tensor) -> Tensor:
        """An argument in real numbers: a node if it is an operand, or else a constant."""
        if id(tensor) in map(id, self.operands):
            return self.shadows.node(tensor)
        return aten.values(tensor if tensor.is_floating_point() else tensor.float())

    def on_nodes(self) -> Any:
        """The arguments, with nodes for the floating-point operands."""
        return aten.map_tensors(
            lambda t: self.real(t) if t.is_floating_point() else aten.values(t), self.args
        )

    def node(self) -> Any:
        return self.op.pure(*self.on_nodes(), **self.kwargs)

    def result_if(self, operand: Tensor, value: int) -> Tensor:
        forced = torch.full_like(operand, value)
        args = aten.map_tensors(lambda t: forced if t is operand else aten.values(t), self.args)
        result = self.op.pure(*args, **self.kwargs)
        return result.to(wide(result.dtype))


def origin_of(call: Call) -> Any:
    """An origin for each result. None where running the operation on nodes will do."""
    if not call.op.repeatable:
        return aten.values(call.args[0]) if call.op.in_place else None
    if call.op.name == "index_put" and _fills_mask(*call.args):
        call.op = aten.describe(torch.ops.aten.masked_fill_.Tensor)
        call.args = (call.args[0], *call.args[1], call.args[2])
    if curves.rounds(call.op, call.kwargs):
        call.adds = Past.STEP
    for operand in call.operands:
        if (shadow := call.shadows.find(operand)) and isinstance(shadow.origin, Choice):
            return _looked_up(call, operand, shadow.origin)
    if curves.joins_curves(call.op, call.args) and (curve := _curve(call)):
        if call.op.name == "relu":
            call.adds |= Past.RELU
        if curve.kind is not Kind.PLAIN and curve.name not in curves.COMMON_UNITS:
            call.adds |= Past.STEP if curve.kind is Kind.STEP else Past.RARE_UNIT
        return curve
    if call.op.name == "_softmax":
        return soft_softmax(call.real(call.args[0]), call.args[1], call.shadows.widths)
    if call.op.name in _RULES:
        call.adds |= Past.RARE_UNIT
        return _RULES[call.op.name](call)
    if not all(operand.is_floating_point() for operand in call.operands):
        return _with_whole_numbers(call)
    return call.node() if call.op.in_place else None


def _fills_mask(target: Tensor, indices: Any, value: Tensor, accumulate: bool = False) -> bool:
    """As in `x[x < 0] = 0`."""
    mask = indices[0]
    whole = mask is not None and mask.dtype is torch.bool and mask.shape == target.shape
    return whole and value.ndim == 0 and not accumulate


def _curve(call: Call) -> Curve | None:
    """A curve, if all operands are pointwise functions of one tensor or a threshold for it."""
    operands, shadows = call.operands, call.shadows
    parts: dict[int, Curve | Source | Threshold] = {}
    if call.op.name in COMPARISONS and len(operands) == 2:
        shared, units = sorted(operands, key=lambda tensor: _unexpanded(tensor).numel())
        if _unexpanded(shared).numel() < _unexpanded(units).numel():
            parts[id(shared)], operands = shadows.threshold(_unexpanded(shared)), [units]
    inner = {id(operand): shadows.curve(operand) for operand in operands}
    first, *rest = (c.source if isinstance(c, Curve) else c for c in inner.values())
    if any(source.node is not first.node for source in rest):
        return None
    parts |= inner
    args = [parts.get(id(arg)) or aten.map_tensors(shadows.keep, arg) for arg in call.args]
    return Curve.of(call.op, first, args, call.kwargs)


def _unexpanded(tensor: Tensor) -> Tensor:
    return tensor.data[tuple(slice(None if step else 1) for step in tensor.stride())]


def _of_difference(call: Call, kind: Kind, function: Any, *constants: float) -> Curve:
    difference = call.real(call.args[0]) - call.real(call.args[1])
    source = Source(difference, difference.data)
    return Curve(source, kind, function, (source, *constants))


def _comparison(call: Call) -> Curve:
    call.adds |= Past.STEP
    return _of_difference(call, Kind.STEP, getattr(torch, call.op.name), 0)


def _extremum(call: Call) -> Tensor:
    """max(a, b) = b + relu(a − b), and min(a, b) = a − relu(a − b)."""
    curve = replace(_of_difference(call, Kind.BENT, torch.relu), name="relu")
    excess = node_of(curve, curve.source.values.shape, call.shadows.widths)
    a, b = map(call.real, call.args)
    return b + excess if call.op.name == "maximum" else a - excess


def _with_pole(call: Call) -> Tensor:
    z = call.real(call.args[0])
    return Link.apply(z, true_slope(getattr(torch, call.op.name), z.data))


def _argmax(call: Call) -> Any:
    """Also for argmin, and for the indices that `max` and `min` give along an axis."""
    scores, axis = call.real(call.args[0]), call.args[1] if len(call.args) > 1 else None
    if not isinstance(axis, int) or scores.shape[axis] > _MOST_CHOICES:
        return None
    signed = scores if call.op.name.endswith("max") else -scores
    choice = Choice(soft_softmax(signed, axis, call.shadows.widths, Kind.STEP).unbind(axis))
    return choice if call.op.name.startswith("arg") else (call.node()[0], choice)


def _looked_up(call: Call, index: Tensor, choice: Choice) -> Any:
    """Adds the gradient that the chances would get in a soft mixture over all indices."""
    node = call.node()
    if call.op.name in _LOOKUPS and index.ndim <= node.ndim and index.shape[:1] == node.shape[:1]:
        call.adds |= Past.STEP
        spread = (*index.shape, *[1] * (node.ndim - index.ndim))
        for k, chance in enumerate(choice.chances):
            viewed = chance.contiguous().as_strided(*layout(index)).reshape(spread)
            node = node + viewed * call.result_if(index, k)
    return node


def _with_whole_numbers(call: Call) -> Any:
    """Arithmetic treats them as real. A mask's slope is the difference that it makes."""
    if call.op.name in _ARITHMETIC:
        kwargs = {key: value for key, value in call.kwargs.items() if key != "dtype"}
        return curves.relaxed(call.op, kwargs)(*aten.map_tensors(call.real, call.args))
    node = call.node()
    for mask in call.operands:
        if call.op.pointwise and mask.dtype is torch.bool:
            jump = call.result_if(mask, True) - call.result_if(mask, False)
            node = node + Link.apply(call.real(mask), jump.nan_to_num_(0, 0, 0))
    return node


_RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(COMPARISONS, _comparison),
    **dict.fromkeys(("maximum", "minimum"), _extremum),
    **dict.fromkeys(("argmax", "argmin", "max", "min"), _argmax),
    **dict.fromkeys(curves.HALF_LINE, _with_pole),
}
