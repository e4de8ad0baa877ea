"""Read the radius, bounds and mask that a caller gives."""

import math
from typing import Any

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.threat.norms import Norm


def read_bounds(bounds: Any) -> tuple[float, float]:
    try:
        low, high = (float(end) for end in bounds)
    except (TypeError, ValueError, RuntimeError):
        low = high = math.nan
    if not low < high:
        raise InputError(f"bounds must be two numbers, the lower one first; got {bounds!r}.")
    return low, high


def read_mask(mask: Any, shape: tuple[int, ...]) -> Tensor:
    values = per_sample("mask", mask, shape, dtype=None)
    if not ((values == 0) | (values == 1)).all():
        raise InputError("mask must hold only 1 (may change) and 0 (fixed).")
    return values.bool()


def per_sample(
    name: str, value: Any, shape: tuple[int, ...], dtype: torch.dtype | None = torch.float64
) -> Tensor:
    """`value` as a table of (1 or samples) × (1 or features), for a data set of `shape`."""
    try:
        table = torch.as_tensor(value, dtype=dtype, device="cpu").detach()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be a number or an array; got {value!r}.") from None
    given, count, one = tuple(table.shape), shape[0], tuple(shape[1:])
    by_sample = given == (count,)
    if by_sample and count > 1 and one == given:
        raise InputError(
            f"{name} has {count} values, which fits both the samples and the features. Give it "
            f"the shape ({count}, 1) for one per sample, or (1, {count}) for one per feature."
        )
    if by_sample or table.numel() == 1:
        return table.reshape(-1, 1)
    if table.ndim == len(one):
        table = table[None]
    fits = table.ndim == len(shape) and all(
        size in (1, full) for size, full in zip(table.shape, shape, strict=True)
    )
    if not fits:
        raise InputError(
            f"{name} has shape {given}. Give one value, one per sample ({count},), the shape of "
            f"one input {one}, or the shape of all inputs {tuple(shape)}; any axis may be 1."
        )
    if table[0].numel() == 1:
        return table.reshape(-1, 1)
    return table.expand(len(table), *one).flatten(1)


def check_radius(eps: Tensor, norm: Norm, bounds: tuple[float, float], features: int) -> None:
    if not (eps.isfinite() & (eps >= 0)).all():
        raise InputError("eps must be a finite number, 0 or above.")
    if eps.shape[1] > 1 and not norm.is_box:
        raise InputError(f"A radius per feature needs norm='Linf'. Under {norm}, use a mask.")
    least = float(eps.min())
    if least >= norm.diagonal(features) * (bounds[1] - bounds[0]):
        raise InputError(
            f"eps={least:g} covers the whole box [{bounds[0]:g}, {bounds[1]:g}] under {norm}, so "
            f"any input could become any other. eps is in the inputs' units: did you mean "
            f"{least:g}/255?"
        )
