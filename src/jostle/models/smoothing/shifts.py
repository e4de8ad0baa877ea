"""Measure how far an attack moves each unit's input, and smooth the model by that much."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from jostle.devices import send
from jostle.models.smoothing.curves import Kind, wide
from jostle.models.smoothing.secants import STRETCHES, TINY, Widths
from jostle.models.smoothing.shadows import Past
from jostle.models.smoothing.tracer import Forward, traced

_LAYER_SHARE = 0.2  # of a unit's squared shift, since a few samples say little about one unit
_LEAST_STEP_WIDTH = 0.1  # a step's true slope is of no use

Layer = tuple[tuple[int, ...], int]
"""The shape of one row's units, and how many layers of that shape came before."""
Units = Mapping[Layer, Tensor]


@dataclass(frozen=True)
class Shifts:
    """How far an attack of size `radius` moves each unit's input: the pre-activation shift."""

    units: Mapping[bool, Units]
    """By `through_detach`, since that decides which layers are met."""
    radius: float
    has_steps: bool
    """Whether a sign, rounding, comparison or argmax lies between the input and the logits."""
    cuts_gradients: bool
    """Whether `detach`, `no_grad` or `inference_mode` does."""
    has_relus: bool = False
    only_common_units: bool = False
    """Whether there is no step, no cut, and no unit that `SmoothedUnits` does not know."""
    _squares: dict[bool, Units] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for through_detach, units in self.units.items():  # spares each step an operation
            self._squares[through_detach] = {layer: s.square() for layer, s in units.items()}

    def widths(self, width: Tensor, all_soft: bool, through_detach: bool = False) -> Widths:
        """For one forward pass. `width` has a value for each row, in shifts."""
        return _Measured(self.units[through_detach], self._squares[through_detach], width, all_soft)


class _Measured(Widths):
    def __init__(self, units: Units, squares: Units, width: Tensor, all_soft: bool) -> None:
        self._units, self._squares, self._width, self._all_soft = units, squares, width, all_soft
        self._layers = _Layers(len(width))
        self._by_row: dict[object, tuple[Tensor, Tensor, Tensor]] = {}

    def of(self, z: Tensor, kind: Kind) -> tuple[Tensor, Tensor, bool]:
        (layer, axis), is_step = self._layers.name(z), kind is Kind.STEP
        if layer not in self._units:  # rows cannot be told apart, or the model took another path
            return z.new_full((), is_step, dtype=torch.float32), z.new_ones(()), is_step
        shift = send(self._units[layer], z.device)
        return self._rows(z, axis, is_step)[0], shift, self._all_soft or is_step

    def stretch(self, z: Tensor, name: str) -> Tensor:
        layer, axis = self._layers.name(z)
        if layer not in self._units:
            return z.new_ones(())
        _, by_row, one = self._rows(z, axis, is_step=False)
        by_unit = send(self._squares[layer], z.device)
        return one.addcmul(by_row, by_unit, value=STRETCHES[name] ** 2).sqrt_()

    def _rows(self, z: Tensor, axis: int, is_step: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The widths along that axis of `z`, their squares, and a 1. Layers share them."""
        size, axes, width = z.shape[axis], z.ndim - axis - 1, self._width
        if (key := (is_step, size, axes, z.device)) not in self._by_row:
            rows = send(width.float().clamp_min(_LEAST_STEP_WIDTH * is_step), z.device)
            rows = rows[:, None].expand(-1, size // len(width)).reshape(-1, *[1] * axes)
            self._by_row[key] = rows, rows.square(), rows.new_ones(())
        return self._by_row[key]


class _Watching(Widths):
    """Notes what each layer of units receives, with the axis of its rows."""

    def __init__(self, rows: int) -> None:
        self._layers = _Layers(rows)
        self.seen: dict[Layer, tuple[Tensor, int]] = {}

    def of(self, z: Tensor, kind: Kind) -> tuple[Tensor, Tensor, bool]:
        layer, axis = self._layers.name(z)
        if axis >= 0:
            self.seen[layer] = z.to(wide(z.dtype), copy=True), axis
        return z.new_ones(()), z.new_ones(()), True

    def stretch(self, z: Tensor, name: str) -> Tensor:
        return self.of(z, Kind.BENT)[0]


def measure_shifts(
    forward: Forward, batches: Iterable[tuple[Tensor, Tensor]], radius: float
) -> Shifts | None:
    """From batches of (clean, attacked) inputs. None if there is nothing to smooth."""
    batches = list(batches)
    units, past = _measure(forward, batches, through_detach=True)
    if not radius or not (units or past & (Past.STEP | Past.CUT)):
        return None
    cuts = Past.CUT in past
    uncut = _measure(forward, batches, through_detach=False)[0] if cuts else units
    found = Past.STEP in past, cuts, Past.RELU in past, past in Past.RELU
    return Shifts({True: units, False: uncut}, radius, *found)


def _measure(
    forward: Forward, batches: list[tuple[Tensor, Tensor]], through_detach: bool
) -> tuple[Units, Past]:
    sums: defaultdict[Layer, list[Tensor]] = defaultdict(list)
    rows, past = Counter[Layer](), Past.NOTHING
    for pair in batches:
        (clean, before), (attacked, after) = (_watched(forward, x, through_detach) for x in pair)
        past |= before | after
        for layer in clean.seen.keys() & attacked.seen.keys():
            (z, axis), (moved, _) = clean.seen[layer], attacked.seen[layer]
            squares = moved.sub_(z).nan_to_num_(0, 0, 0).square_()
            like = torch.empty_like(squares.narrow(axis, 0, 1))  # in the layer's memory layout
            sums[layer].append(like.copy_(squares.sum(axis, keepdim=True)))
            rows[layer] += z.shape[axis]
    means = {layer: sum(parts[1:], parts[0]) / rows[layer] for layer, parts in sums.items()}
    pooled = {layer: m.lerp(m.mean(), _LAYER_SHARE) for layer, m in means.items() if m.any()}
    return {layer: m.sqrt_().clamp_min_(TINY) for layer, m in pooled.items()}, past


def _watched(forward: Forward, x: Tensor, through_detach: bool) -> tuple[_Watching, Past]:
    output, _, past = traced(forward, x, widths := _Watching(len(x)), through_detach)
    if through_detach and not output.requires_grad:
        raise LookupError("The output was computed out of sight, as in NumPy or another thread.")
    return widths, past


class _Layers:
    """Names the layers of one pass, in a way that holds for any number of rows."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._counts: dict[tuple[int, ...], int] = {}

    def name(self, z: Tensor) -> tuple[Layer, int]:
        """The layer, and the axis of its rows or −1. Tokens may be folded into the first axis."""
        shape = tuple(z.shape)
        if self._rows in shape[:-1]:
            axis = shape.index(self._rows)
        elif shape and shape[0] % self._rows == 0 < shape[0]:
            axis = 0
        else:
            axis = len(shape) - 1 if shape[-1:] == (self._rows,) else -1
        shape = shape if axis < 0 else (*shape[:axis], -1, *shape[axis + 1 :])
        self._counts[shape] = self._counts.get(shape, -1) + 1
        return (shape, self._counts[shape]), axis
