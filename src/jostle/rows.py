"""Select and join dataclasses whose tensors all have one row per job."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from jostle.devices import send

Rows = TypeVar("Rows")


def take(table: Rows, index: Tensor | slice) -> Rows:
    """`index` holds row numbers. The table's tensors may lie on several devices."""
    if isinstance(index, slice):
        return _zip_tensors(lambda tensor: tensor[index], table)
    index_on = cache(lambda device: send(index, device))
    return _zip_tensors(
        cache(lambda tensor: tensor.index_select(0, index_on(tensor.device))), table
    )


def concat(tables: Sequence[Rows]) -> Rows:
    if len(tables) == 1:
        return tables[0]
    return _zip_tensors(lambda *tensors: torch.cat(tensors), *tables)


def choose(rows: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where` for finite values: lerp is exact at 0 and 1, and far faster on a CPU."""
    return other.lerp(chosen, rows.to(other.dtype))


class Pool(Generic[Rows]):
    """Gathers tables, which have a length, into batches of `size` rows."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._waiting: list[Any] = []

    def add(self, table: Rows) -> Iterator[Rows]:
        """The batch that `table`, of at most `size` rows, fills up. Often none."""
        self._waiting.append(table)
        if sum(map(len, self._waiting)) >= self._size:
            joined = concat(self._waiting)
            self._waiting = [take(joined, slice(self._size, None))] * (len(joined) > self._size)
            yield take(joined, slice(self._size))

    def rest(self) -> Iterator[Rows]:
        if self._waiting:
            yield concat(self._waiting)


def _zip_tensors(combine: Callable[..., Tensor], *tables: Any) -> Any:
    """Combine matching tensors at any depth. Other fields come from the first table."""
    first = tables[0]
    if isinstance(first, Tensor):
        return combine(*tables)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    columns = {field.name: [getattr(t, field.name) for t in tables] for field in fields(first)}
    return type(first)(**{name: _zip_tensors(combine, *parts) for name, parts in columns.items()})
