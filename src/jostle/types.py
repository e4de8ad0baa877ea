"""The types of the arguments that say what to attack, and how."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from torch.utils.data import Dataset


class Array(Protocol):
    """A tensor, a NumPy array, or a pandas Series or DataFrame."""

    def __array__(self) -> np.ndarray: ...


Column: TypeAlias = str | int
"""A column of a table, by its name or by its position from 0."""
ByColumn: TypeAlias = Mapping[str, float] | Mapping[int, float]

Inputs: TypeAlias = Array | Mapping[str, Array] | tuple[Array, ...]
"""The inputs, perhaps in a dict or a tuple that also holds further model inputs."""


class Indexable(Protocol):
    """Items by their position, as in a `Dataset`."""

    def __len__(self) -> int: ...


Data: TypeAlias = tuple[Inputs, Array] | Dataset[object] | Indexable | Iterable[object]
"""A pair (inputs, labels), a dict of both, a `Dataset`, a `DataLoader`, or items one by one."""

Radius: TypeAlias = float | Array | Sequence[float] | ByColumn
"""One for all, one for each sample or feature, or one for each named column."""

End: TypeAlias = float | Array | Sequence[float] | None
Bounds: TypeAlias = (
    Sequence[End] | Array | Mapping[str, Sequence[End]] | Mapping[int, Sequence[End]]
)
"""The pair (lower, upper), or such a pair for each named column. None leaves an end open."""

Features: TypeAlias = bool | str | Array | Sequence[Column] | ByColumn
"""Some features, by their names, by their positions, or by a flag for each."""

Groups: TypeAlias = str | Sequence[str | Sequence[Column]]
"""Groups of columns. Text stands for all columns whose names begin with it and an underscore."""

Classes: TypeAlias = int | str | Array | Sequence[int | str]
"""One class or several, each by its number or its name."""
