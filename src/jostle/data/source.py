"""What the reader of a file format finds, before it is fitted to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Labels:
    numbers: NDArray[Any] | Sequence[int]
    """One for each sample: a class index, or a place in `names`."""
    names: Sequence[str] | None = None
    numbered: bool = True
    """Whether the data states these numbers. If not, they only rank its names."""

    @classmethod
    def from_text(cls, labels: Sequence[str]) -> "Labels":
        names = sorted(set(labels))
        place = {name: number for number, name in enumerate(names)}
        return cls(np.array([place[label] for label in labels]), names, numbered=False)


class Rows(Protocol):
    """An array, in memory or in a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: NDArray[np.int64], /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class ArraySource:
    rows: Rows
    labels: Labels


@dataclass(frozen=True)
class ImageSource:
    open: Callable[[int], IO[bytes]]
    """The encoded image at a position."""
    names: Sequence[str]
    labels: Labels
