"""Groups of one-hot columns, each of which changes as one feature."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from jostle.devices import send
from jostle.errors import InputError
from jostle.threat.columns import Columns
from jostle.threat.grids import WholeNumbers
from jostle.threat.norms import L0Norm


def read_groups(one_hot: Any, columns: Columns) -> Tensor:
    """One row with the number of each column's group, or −1.

    A group lists its columns, or is the text before the underscore in their names.
    """
    groups = [one_hot] if isinstance(one_hot, str) else list(one_hot)
    numbers: dict[Any, int] = {}
    for number, group in enumerate(groups):
        members = group
        if isinstance(group, str):
            members = [name for name in columns.names or () if name.startswith(f"{group}_")]
        if not isinstance(members, Iterable) or len(members := list(members)) < 2:
            raise InputError(
                "one_hot takes a list of groups, each with two columns or more: such as "
                f"[['red', 'green'], [4, 5, 6]], or 'colour' for all named colour_…; got {group!r}."
            )
        if twice := [column for column in members if column in numbers]:
            raise InputError(f"one_hot has the column {twice[0]!r} in two groups. Keep one.")
        numbers |= dict.fromkeys(members, number)
    return torch.tensor(columns.spread("one_hot", numbers, -1))


class Categories:
    """Reads and writes flat rows by group. Groups are padded to the size of the largest."""

    def __init__(self, groups: Tensor) -> None:
        self.groups = groups[0]
        columns = (self.groups >= 0).nonzero()[:, 0]
        self._columns = columns[self.groups[columns].argsort(stable=True)]
        sizes = self.groups[columns].bincount().tolist()
        self._members = pad_sequence(list(self._columns.split(sizes)), True, -1)
        self._places = (self._members.flatten() >= 0).nonzero()[:, 0]

    def by_group(self, rows: Tensor, padding: float) -> Tensor:
        members = send(self._members, rows.device)
        return rows[:, members].masked_fill(members < 0, padding)

    def written(self, rows: Tensor, grouped: Tensor) -> Tensor:
        """`rows`, with the values of `grouped` in their one-hot columns."""
        columns, places = (send(index, rows.device) for index in (self._columns, self._places))
        return rows.index_copy(1, columns, grouped.flatten(1)[:, places].to(rows))

    def are_valid(self, rows: Tensor) -> Tensor:
        """For each value, False if its group does not add up to 1."""
        grouped = self.by_group(rows, 0)
        valid = (grouped.sum(2, keepdim=True) == 1).expand_as(grouped)
        return self.written(torch.ones_like(rows, dtype=torch.bool), valid)


class OneHot(WholeNumbers):
    """Whole numbers, with a single 1 in each group."""

    def __init__(self, dtype: torch.dtype, whole: Tensor, categories: Categories) -> None:
        super().__init__(dtype, whole)
        self._categories = categories

    def contains(self, values: Tensor) -> Tensor:
        return super().contains(values) & self._categories.are_valid(values)

    def nearest(self, values: Tensor) -> Tensor:
        grouped = self._categories.by_group(values, -torch.inf)
        chosen = torch.zeros_like(grouped).scatter_(2, grouped.argmax(2, keepdim=True), 1)
        return self._categories.written(super().nearest(values), chosen)

    def relaxed(self, points: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Project each group on to the mixtures of the categories that it may take."""
        grouped, low, high = (self._categories.by_group(one, 0) for one in (points, low, high))
        allowed = (high > 0) & (low >= low.amax(2, keepdim=True))
        grouped = grouped.masked_fill(~allowed, -torch.inf)
        grouped = grouped - grouped.amax(2, keepdim=True)
        counts = torch.arange(1, grouped.shape[2] + 1, device=points.device)
        excess = (grouped.sort(descending=True).values.cumsum(2) - 1) / counts
        return self._categories.written(points, (grouped - excess.amax(2, keepdim=True)).relu())


class CategoryCount(L0Norm):
    """L0 on a table, where all columns of a group count as one."""

    def __init__(self, categories: Categories) -> None:
        super().__init__()
        own = torch.arange(len(categories.groups)) + len(categories.groups)
        units, self._units = categories.groups.where(categories.groups >= 0, own).unique(
            return_inverse=True
        )
        self._count = len(units)

    def by_pixel(self, rows: Tensor) -> Tensor:
        sums = rows.new_zeros(*rows.shape[:-1], self._count)
        return sums.index_add_(-1, send(self._units, rows.device), rows)

    def by_value(self, pixels: Tensor) -> Tensor:
        return pixels[:, send(self._units, pixels.device)]
