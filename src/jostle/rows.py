"""Select and join dataclasses whose tensors all have one row per job."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

Rows = TypeVar("Rows")


def take(table: Rows, index: Tensor | slice) -> Rows:
    return _zip_tensors(lambda tensor: tensor[index], table)


def concat(tables: Sequence[Rows]) -> Rows:
    if len(tables) == 1:
        return tables[0]
    return _zip_tensors(lambda *tensors: torch.cat(tensors), *tables)


def choose(rows: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where` for finite values: lerp is exact at 0 and 1, and far faster on a CPU."""
    return other.lerp(chosen, rows.to(other.dtype))


def _zip_tensors(combine: Callable[..., Tensor], *tables: Any) -> Any:
    """Combine matching tensors at any depth. Other fields come from the first table."""
    first = tables[0]
    if isinstance(first, Tensor):
        return combine(*tables)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    columns = {field.name: [getattr(t, field.name) for t in tables] for field in fields(first)}
    return type(first)(**{name: _zip_tensors(combine, *parts) for name, parts in columns.items()})
