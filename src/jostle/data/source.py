"""What the reader of a file format finds, before it is fitted to a model."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from jostle.data.stamps import Stamp

Notices = Sequence[tuple[str, str]]


def left_out(thing: str, names: Sequence[str], reason: str) -> Notices:
    if not names:
        return []
    many = f"{len(names):,} {thing}s of the data were left out, such as"
    count = many if len(names) > 1 else f"1 {thing} of the data was left out:"
    return [(f"unread-{thing}s", f"{count} {names[0]}. {reason}")]


@dataclass(frozen=True)
class Labels:
    numbers: NDArray[Any] | Sequence[int]
    """One for each sample: a class index, or a place in `names`."""
    names: Sequence[str] | None = None
    numbered: bool = True
    """Whether the data states these numbers. If not, they only rank its names."""
    doubt: str | None = None
    """What looks like a slip. It is an error, unless the model has classes of these names."""
    column: str | None = None
    """The column of a table that they stand in."""
    disputed: bool = False
    """Whether the file has an order of its own, beside the sorted one of `names`."""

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
    names: Sequence[str] | None = None
    feature_names: Sequence[str] | None = None
    notices: Notices = ()


@dataclass(frozen=True)
class ImageSource:
    open: Callable[[int], IO[bytes]]
    """The encoded image at a position."""
    names: Sequence[str]
    labels: Labels
    notices: Notices = ()

    @classmethod
    def of_files(cls, root: Path, files: Sequence[str], labels: Labels, notices: Notices) -> Self:
        stamps = [Stamp(root / file) for file in files]

        def read(position: int) -> IO[bytes]:
            with stamps[position]:
                return io.BytesIO((root / files[position]).read_bytes())

        return cls(read, files, labels, notices)
