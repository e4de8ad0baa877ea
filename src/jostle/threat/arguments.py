"""Read the arguments that describe what the attacker may change."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError, require_count
from jostle.threat.columns import Columns, are_names
from jostle.threat.norms import Norm


def read_bounds(bounds: Any) -> tuple[float, float]:
    try:
        low, high = (float(end) for end in bounds)
    except (TypeError, ValueError, RuntimeError):
        low = high = math.nan
    if not low < high:
        raise InputError(f"bounds must be two numbers, the lower one first; got {bounds!r}.")
    return low, high


def read_limits(bounds: Any, shape: tuple[int, ...], columns: Columns) -> tuple[Tensor, Tensor]:
    """The lower and the upper bounds, each as a table like that of `per_sample`."""
    by_channel = (1, -1, *[1] * (len(shape) - 2))
    if isinstance(bounds, Mapping):
        (pairs,) = replace(columns, shape=shape[1:2]).spread("bounds", bounds, (None, None))
        table = torch.stack([_range_of_column(pair) for pair in pairs], 1)
        ends = [end.view(by_channel) for end in table]
    else:
        ends = _ends(bounds)
        if len(ends) > 2 and all(end.shape == (2,) for end in ends):
            raise InputError("bounds must be the pair (all lower bounds, all upper bounds).")
        if len(ends) != 2 or all(end.numel() == 1 for end in ends):
            ends = _ends(read_bounds([float(end) for end in ends] if len(ends) == 2 else bounds))
        if 1 < shape[0] == shape[1] and any(end.shape == shape[:1] for end in ends):
            raise InputError(
                f"bounds has {shape[0]} values, which fits both the samples and the channels or "
                "features. Give each end as many axes as the inputs, with 1 for the others."
            )
        ends = [end.view(by_channel) if end.shape == shape[1:2] else end for end in ends]
    low, high = (per_sample("bounds", end, shape) for end in ends)
    if not (low <= high).all():
        raise InputError("bounds must be the pair (lower, upper), but some lie the other way.")
    return low, high


def _ends(pair: Any) -> list[Tensor]:
    """None leaves an end open. There are none if `pair` holds other things than numbers."""
    try:
        ends = [(2 * side - 1) * math.inf if end is None else end for side, end in enumerate(pair)]
        return [
            torch.as_tensor(
                np.array(end, np.float64) if _is_foreign(end) else end, dtype=torch.float64
            )
            for end in ends
        ]
    except (TypeError, ValueError, RuntimeError):
        return []


def _range_of_column(pair: Any) -> Tensor:
    if [end.numel() for end in _ends(pair)] != [1, 1]:
        raise InputError(f"bounds needs a pair such as (0, 5) for each column; got {pair!r}.")
    return torch.stack([end.view(()) for end in _ends(pair)])


def _is_foreign(values: Any) -> bool:
    """Such as a row of a data frame."""
    return hasattr(values, "__array__") and not isinstance(values, Tensor)


def read_mask(mask: Any, shape: tuple[int, ...], columns: Columns) -> Tensor:
    if isinstance(mask, Mapping):
        mask = columns.spread("mask", mask, True)
    elif are_names(mask):
        mask = columns.marking("mask", [mask] if isinstance(mask, str) else mask)
    values = per_sample("mask", mask, shape, dtype=None)
    if not ((values == 0) | (values == 1)).all():
        raise InputError("mask must hold only 1 (may change) and 0 (fixed).")
    return values.bool()


def read_integer(integer: Any, shape: tuple[int, ...], columns: Columns) -> Tensor | None:
    """From True, flags in the shape of one input, or the names or positions of columns."""
    if are_names(integer):
        integer = columns.marking("integer", [integer] if isinstance(integer, str) else integer)
    try:
        values = torch.as_tensor(np.array(integer) if _is_foreign(integer) else integer).cpu()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"integer must list columns, or flag each feature; got {integer!r}."
        ) from None
    binary = bool(((values == 0) | (values == 1)).all())
    if values.dtype != torch.bool and values.ndim <= 1:
        flags = binary and values.shape == shape[1:]
        if flags and values.numel() <= 2:
            raise InputError(
                f"integer={values.tolist()} could be positions or flags. Give True or False for "
                "each feature."
            )
        if not flags:
            values = torch.tensor(columns.marking("integer", values.flatten().tolist()))
    elif not binary:
        raise InputError("integer must flag each feature with True or False.")
    values = values[None] if values.shape == shape[1:] else values
    whole = per_sample("integer", values.bool(), (1, *shape[1:]), dtype=None)
    return whole if whole.any() else None


def read_patch(patch: Any) -> tuple[int, int]:
    sides = tuple(patch) if isinstance(patch, tuple | list) else (patch, patch)
    if len(sides) != 2:
        raise InputError(f"patch must be a side in pixels, or (height, width); got {patch!r}.")
    for side in sides:
        require_count("A side of patch", side)
    return int(sides[0]), int(sides[1])


def per_sample(
    name: str, value: Any, shape: tuple[int, ...], dtype: torch.dtype | None = torch.float64
) -> Tensor:
    """`value` as a table of (1 or samples) × (1 or features), for a data set of `shape`."""
    try:
        value = np.array(value) if _is_foreign(value) else value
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


def check_radius(eps: Tensor, norm: Norm, whole_box: float | None) -> None:
    """`whole_box` is the radius from which any input could become any other, if there is one."""
    if not (eps.isfinite() & (eps >= 0)).all():
        raise InputError("eps must be a finite number, 0 or above.")
    if eps.shape[1] > 1 and not norm.is_box:
        raise InputError(f"A radius per feature needs norm='Linf'. Under {norm}, use a mask.")
    if norm.is_count and eps.frac().any():
        raise InputError(f"Under {norm}, eps counts pixels or features, so it is a whole number.")
    if whole_box is not None and (least := float(eps.min())) >= whole_box:
        cure = f"eps is in the inputs' units: did you mean {least:g}/255?"
        raise InputError(
            f"eps={least:g} covers the whole box under {norm}, so any input could become any "
            f"other. {'Give fewer pixels or features.' if norm.is_count else cure}"
        )
