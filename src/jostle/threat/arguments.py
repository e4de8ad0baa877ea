"""Read the arguments that describe what the attacker may change."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError, require_count
from jostle.threat.columns import Columns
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
    if isinstance(bounds, Mapping):
        (pairs,) = replace(columns, shape=shape[1:2]).spread("bounds", bounds, (None, None))
        ends = list(_as_tensor([_range_of_column(pair) for pair in pairs]).T)
    elif len(ends := _ends(bounds)) != 2:
        raise InputError(
            "bounds must be two numbers, or the pair (all lower bounds, all upper bounds); got "
            f"{reprlib.repr(bounds)}."
        )
    elif all(end.numel() == 1 for end in ends):
        read_bounds([float(end) for end in ends])
    elif 1 < shape[0] == shape[1] and any(end.shape == shape[:1] for end in ends):
        raise InputError(
            f"bounds has {shape[0]} values, which fits both the samples and the channels or "
            "features. Give each end as many axes as the inputs, with 1 for the others."
        )
    by_channel = (1, -1, *[1] * (len(shape) - 2))
    ends = [end.reshape(by_channel) if end.shape == shape[1:2] else end for end in ends]
    low, high = (per_sample("bounds", end, shape) for end in ends)
    if not (low <= high).all():
        raise InputError("bounds must be the pair (lower, upper), but some lie the other way.")
    return low, high


def _ends(pair: Any) -> list[Tensor]:
    """None leaves an end open. There are no ends if `pair` holds other things than numbers."""
    try:
        ends = [(2 * side - 1) * math.inf if end is None else end for side, end in enumerate(pair)]
        return [_as_tensor(end) for end in ends]
    except (TypeError, ValueError, RuntimeError):
        return []


def _range_of_column(pair: Any) -> list[float]:
    ends = _ends(pair)
    if [end.numel() for end in ends] != [1, 1]:
        raise InputError(f"bounds needs a pair such as (0, 5) for each column; got {pair!r}.")
    return [float(end) for end in ends]


def _as_tensor(values: Any, dtype: torch.dtype | None = torch.float64) -> Tensor:
    if hasattr(values, "__array__") and not isinstance(values, Tensor):  # as a data frame's row
        values = np.array(values, np.float64 if dtype else None)
    return torch.as_tensor(values, dtype=dtype, device="cpu").detach()


def read_features(name: str, given: Any, shape: tuple[int, ...], columns: Columns) -> Tensor:
    """A table of flags like that of `per_sample`, from flags, or from names or positions."""
    if isinstance(given, Mapping):
        flags = {bool(flag) for flag in given.values()}
        if len(flags) > 1 and len(given) < shape[1]:
            raise InputError(
                f"{name} marks some columns with True and others with False, so those that it "
                "does not name could be either. Name all columns, or only those of one kind."
            )
        given = columns.spread(name, given, flags != {True})
    elif isinstance(given, str):
        given = columns.marking(name, [given])
    elif (listed := _listed_columns(name, given, shape)) is not None:
        given = columns.marking(name, listed)
    values = per_sample(name, given, shape, dtype=None)
    if not ((values == 0) | (values == 1)).all():
        raise InputError(f"{name} must list columns, or hold only 1 and 0, or True and False.")
    return values.bool()


def _listed_columns(name: str, given: Any, shape: tuple[int, ...]) -> list[Any] | None:
    """The names or positions in `given`, or None if it holds flags."""
    if not isinstance(given, Iterable) or getattr(given, "ndim", 1) != 1:
        return None
    items = given.tolist() if hasattr(given, "tolist") else list(given)
    items = [item.item() if isinstance(item, np.generic) else item for item in items]
    if any(isinstance(item, str) for item in items):
        return items
    if not all(type(item) is int for item in items):
        return None
    if not set(items) <= {0, 1} or len(items) not in (shape[0], shape[-1]):
        return items
    if len(shape) > 2 or len(set(items)) < len(items):
        return None
    if len(items) == 1 < shape[1]:
        return items
    raise InputError(
        f"{name}={items} could be positions or flags. Give True or False for each feature."
    )


def read_integer(integer: Any, shape: tuple[int, ...], columns: Columns) -> Tensor:
    """As `read_features`, for all samples alike. A single number is a position."""
    integer = [integer] if type(integer) is int else integer
    if getattr(integer, "shape", None) == shape[1:] and len(shape) > 2:
        integer = integer[None]
    return read_features("integer", integer, (1, *shape[1:]), columns)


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
        table = _as_tensor(value, dtype)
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
