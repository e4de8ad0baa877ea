"""A backward pass in which ReLUs that an attack could switch let some gradient through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from jostle.devices import surely
from jostle.models.gradients.base import Softness, Trace, Wrapper
from jostle.models.watcher import Watcher

_LAYER_SHARE = 0.2  # of a unit's squared shift, since a few samples say little about one unit
_WIDEST = 2.0  # times the measured radius: activations stop growing with it
STEEPEST = 1e15  # its square is finite in float32
_FLOOR, _OFF = -12.0, -1000.0  # inputs of the sigmoid


@dataclass(frozen=True)
class Shifts:
    """How far an attack of size `radius` moves the input of each unit of each ReLU."""

    inverses: tuple[Tensor, ...]
    radius: float
    softening: float = 1.0
    """A factor on the softness that attacks ask for."""

    def steepness(self, softness: Softness) -> Tensor:
        """For each row, one over the ramp's width in shifts."""
        width = (
            self.softening * softness.amount * (softness.radius / self.radius).clamp_max(_WIDEST)
        )
        return width.reciprocal().clamp_max(STEEPEST)


@dataclass(frozen=True)
class Smoothed(Wrapper):
    shifts: Shifts

    @property
    def name(self) -> str:
        return f"{self.inner.name}, smoothed by {self.shifts.softening:g}"

    def trace(self, x: Tensor, softness: Softness | None) -> Trace:
        if softness is None:
            return self.inner.trace(x, None)
        with SoftRelus(self.shifts.inverses, self.shifts.steepness(softness)):
            return self.inner.trace(x, softness)


class _Relus(Watcher):
    """Numbers the ReLUs that gradient flows through and that have one row for each sample."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self._count = rows, 0

    def _around(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        before = args[0]
        if name not in ("relu", "relu_") or not before.requires_grad:
            return run()
        if before.ndim < 2 or before.shape[0] != self._rows:
            return run()
        self._count += 1
        return self._around_relu(self._count - 1, before, run)

    def _around_relu(self, number: int, before: Tensor, run: Callable[[], Tensor]) -> Tensor:
        raise NotImplementedError


class SoftRelus(_Relus):
    """Gives each ReLU the slope of a sigmoid. The model's values stay as they are."""

    def __init__(self, inverses: Sequence[Tensor], steepness: Tensor) -> None:
        super().__init__(len(steepness))
        self._inverses = inverses
        alike = not torch.compiler.is_compiling() and surely(steepness, lambda row: row == row[0])
        steepness = steepness[:1] if alike else steepness  # one row is cheaper to apply
        # The floor keeps subnormal numbers, which are slow, out of the backward pass. Hard rows
        # get exactly the ReLU's slope, as they do in a batch where nothing is soft.
        hard = steepness >= STEEPEST
        floor = torch.full_like(steepness, _FLOOR).masked_fill(hard, -torch.inf)
        self._by_row = torch.stack([steepness, hard * _OFF, floor])

    def _around_relu(self, number: int, before: Tensor, run: Callable[[], Tensor]) -> Tensor:
        if number >= len(self._inverses) or self._inverses[number].shape != before.shape[1:]:
            return run()  # the model took another path than when it was measured
        inverse = self._inverses[number]
        steepness, shift, floor = self._by_row.to(inverse).view(3, -1, *[1] * inverse.ndim)
        ramp = torch.addcmul(shift, before.detach(), inverse * steepness).clamp_min_(floor)
        return self._with_slope(ramp.sigmoid_().to(before.dtype), before, run)

    def _with_slope(self, slope: Tensor, before: Tensor, run: Callable[[], Tensor]) -> Tensor:
        result = run()
        if result.grad_fn is not None and result.grad_fn.name().startswith("ReluBackward"):
            result.grad_fn.register_hook(
                lambda _, incoming: None if incoming[0] is None else (incoming[0] * slope,)
            )
        return result


class TraceableSoftRelus(SoftRelus):
    """The same as a formula, since a compiler cannot follow hooks."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        name = getattr(func, "__name__", "")
        in_place = name == "relu_" or (name == "relu" and (kwargs or {}).get("inplace"))
        return args[0].copy_(result) if in_place and result is not args[0] else result

    def _with_slope(self, slope: Tensor, before: Tensor, run: Callable[[], Tensor]) -> Tensor:
        return before.detach().clamp_min(0) + (before - before.detach()) * slope


class ReluInputs(_Relus):
    """Copies what each ReLU receives."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows)
        self.seen: list[Tensor] = []

    def _around_relu(self, number: int, before: Tensor, run: Callable[[], Tensor]) -> Tensor:
        wide = torch.promote_types(before.dtype, torch.float32)
        self.seen.append(before.detach().to(wide, copy=True))
        return run()


def squared_moves(clean: ReluInputs, attacked: ReluInputs) -> list[Tensor]:
    """For each unit, the sum over the samples. The list ends where the two paths part."""
    sums = []
    for before, after in zip(clean.seen, attacked.seen, strict=False):
        if before.shape != after.shape:
            break
        squares = after.sub_(before).nan_to_num_(0, 0, 0).square_()
        sums.append(torch.empty_like(squares[0]).copy_(squares.sum(0)))  # in the layer's layout
    return sums


def shifts_from(batches: Sequence[list[Tensor]], samples: int, radius: float) -> Shifts | None:
    """From the `squared_moves` of several batches. None for a model without ReLUs."""
    inverses = []
    for sums in zip(*batches, strict=False):
        if len({part.shape for part in sums}) > 1:
            break
        squares = reduce(torch.add, sums) / samples
        inverses.append(squares.lerp(squares.mean(), _LAYER_SHARE).rsqrt_().clamp_max_(STEEPEST))
    return Shifts(tuple(inverses), radius) if inverses and radius else None
