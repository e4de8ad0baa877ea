"""Select and join tables: dataclasses, tuples or dicts whose tensors have one row per job."""

import math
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
        return map_leaves(lambda tensor: tensor[index], table)
    index_on = cache(lambda device: send(index, device))
    return map_leaves(cache(lambda tensor: tensor.index_select(0, index_on(tensor.device))), table)


def concat(tables: Sequence[Rows]) -> Rows:
    if len(tables) == 1:
        return tables[0]
    return map_leaves(lambda *tensors: torch.cat(tensors), *tables)


def put(table: Rows, index: Tensor, rows: Rows) -> None:
    map_leaves(lambda whole, part: whole.index_put_((index,), part.to(whole)), table, rows)


def spread(samples: Tensor, most: int) -> Tensor:
    """At even intervals, since data often comes sorted by class."""
    return samples[:: max(1, math.ceil(len(samples) / most))]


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


def map_leaves(
    combine: Callable[..., Any], *tables: Any, other: Callable[[Any], Any] = lambda leaf: leaf
) -> Any:
    """Combine matching tensors at any depth. Other leaves come from the first table."""
    first = tables[0]
    if isinstance(first, Tensor):
        return combine(*tables)
    if isinstance(first, dict):
        return {key: map_leaves(combine, *(t[key] for t in tables), other=other) for key in first}
    if isinstance(first, tuple | list):
        items = [map_leaves(combine, *parts, other=other) for parts in zip(*tables, strict=True)]
        return getattr(first, "_make", type(first))(items)  # a named tuple has _make
    if is_dataclass(first) and not isinstance(first, type):
        columns = ({field.name: getattr(t, field.name) for field in fields(first)} for t in tables)
        return type(first)(**map_leaves(combine, *columns, other=other))
    return other(first)
