"""Measure how far an attack moves each unit's input, and smooth the model by that much."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from jostle.devices import send
from jostle.models.smoothing.curves import Kind, wide
from jostle.models.smoothing.secants import TINY, Widths
from jostle.models.smoothing.shadows import Past
from jostle.models.smoothing.tracer import Tracer

_LAYER_SHARE = 0.2  # of a unit's squared shift, since a few samples say little about one unit
_LEAST_STEP_WIDTH = 0.1  # a step's true slope is of no use

Forward = Callable[[Tensor], Tensor]
Layer = tuple[tuple[int, ...], int]
"""The shape of one row's units, and how many layers of that shape came before."""


@dataclass(frozen=True)
class Shifts:
    """How far an attack of size `radius` moves each unit's input: the pre-activation shift."""

    units: Mapping[bool, Mapping[Layer, Tensor]]
    """By `through_detach`, since that decides which layers are met."""
    radius: float
    has_steps: bool
    """Whether a sign, rounding, comparison or argmax lies between the input and the logits."""
    cuts_gradients: bool
    """Whether `detach`, `no_grad` or `inference_mode` does."""
    only_relus: bool = False
    """Whether neither does, and all units are lone ReLUs."""

    def widths(self, width: Tensor, through_detach: bool = False) -> Widths:
        """For one forward pass. `width` has a value for each row, in shifts."""
        layers, units = _Layers(len(width)), self.units[through_detach]

        @cache
        def of_rows(is_step: bool, size: int, axes: int, device: torch.device) -> Tensor:
            rows = send(width.float().clamp_min(_LEAST_STEP_WIDTH * is_step), device)
            return rows[:, None].expand(-1, size // len(width)).reshape(-1, *[1] * axes)

        def widths(z: Tensor, kind: Kind) -> tuple[Tensor, Tensor]:
            (layer, axis), is_step = layers.name(z), kind is Kind.STEP
            if layer not in units:  # rows cannot be told apart, or the model took another path
                return z.new_full((), is_step, dtype=torch.float32), z.new_ones(())
            rows = of_rows(is_step, z.shape[axis], z.ndim - axis - 1, z.device)
            return rows, send(units[layer], z.device)

        return widths


def smoothed(
    forward: Forward, x: Tensor, shifts: Shifts, width: Tensor, through_detach: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """One forward pass: (the model's own logits, the output to differentiate, the leaf).

    Where no gradient can be had, the output does not require one.
    """
    return Tracer(shifts.widths(width, through_detach), through_detach).trace(forward, x)[:3]


def measure_shifts(
    forward: Forward, batches: Iterable[tuple[Tensor, Tensor]], radius: float
) -> Shifts | None:
    """From batches of (clean, attacked) inputs. None if there is nothing to smooth."""
    batches = list(batches)
    units, past = _measure(forward, batches, through_detach=True)
    if not radius or not (units or past & ~Past.OTHER_UNIT):
        return None
    cuts = Past.CUT in past
    uncut = _measure(forward, batches, through_detach=False)[0] if cuts else units
    return Shifts({True: units, False: uncut}, radius, Past.STEP in past, cuts, not past)


def _measure(
    forward: Forward, batches: list[tuple[Tensor, Tensor]], through_detach: bool
) -> tuple[dict[Layer, Tensor], Past]:
    sums: defaultdict[Layer, list[Tensor]] = defaultdict(list)
    rows, past = Counter[Layer](), Past.NOTHING
    for pair in batches:
        (clean, before), (attacked, after) = (_inputs(forward, x, through_detach) for x in pair)
        past |= before | after
        for layer in clean.keys() & attacked.keys():
            (z, axis), (moved, _) = clean[layer], attacked[layer]
            squares = moved.sub_(z).nan_to_num_(0, 0, 0).square_()
            like = torch.empty_like(squares.narrow(axis, 0, 1))  # in the layer's memory layout
            sums[layer].append(like.copy_(squares.sum(axis, keepdim=True)))
            rows[layer] += z.shape[axis]
    means = {layer: sum(parts[1:], parts[0]) / rows[layer] for layer, parts in sums.items()}
    return {
        layer: squares.lerp(squares.mean(), _LAYER_SHARE).sqrt_().clamp_min_(TINY)
        for layer, squares in means.items()
        if squares.any()
    }, past


def _inputs(
    forward: Forward, x: Tensor, through_detach: bool
) -> tuple[dict[Layer, tuple[Tensor, int]], Past]:
    """What each layer of units receives, with the axis of its rows."""
    layers, seen = _Layers(len(x)), {}

    def widths(z: Tensor, kind: Kind) -> tuple[Tensor, Tensor]:
        layer, axis = layers.name(z)
        if axis >= 0:
            seen[layer] = z.to(wide(z.dtype), copy=True), axis
        return z.new_ones(()), z.new_ones(())

    _, output, _, past = Tracer(widths, through_detach).trace(forward, x)
    if through_detach and not output.requires_grad:
        raise LookupError("The output was computed out of sight, as in NumPy or another thread.")
    return seen, past


class _Layers:
    """Names the layers of one pass, in a way that holds for any number of rows."""

    def __init__(self, rows: int) -> None:
        self._rows, self._counts = rows, Counter[tuple[int, ...]]()

    def name(self, z: Tensor) -> tuple[Layer, int]:
        """With the axis of the rows, or −1. Tokens or windows may be folded into the first axis."""
        if self._rows in z.shape[:-1]:
            axis = z.shape.index(self._rows)
        elif z.ndim and z.shape[0] % self._rows == 0 < z.shape[0]:
            axis = 0
        else:
            axis = z.ndim - 1 if z.shape[-1:] == (self._rows,) else -1
        shape = tuple(-1 if k == axis else size for k, size in enumerate(z.shape))
        self._counts[shape] += 1
        return (shape, self._counts[shape] - 1), axis
