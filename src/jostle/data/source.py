"""What the reader of a file format finds, before it is fitted to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from jostle.data.stamps import Stamp
from jostle.errors import InputError

Notices = Sequence[tuple[str, str]]
"""The code and the message of each warning."""


def left_out(thing: str, names: Sequence[str], reason: str) -> Notices:
    """Warn of the files, rows or columns that were not read, if there are any."""
    if not names:
        return []
    many = f"{len(names):,} {thing}s of the data were left out, such as"
    count = many if len(names) > 1 else f"1 {thing} of the data was left out:"
    return [(f"unread-{thing}s", f"{count} {names[0]}. {reason}")]


@dataclass(frozen=True)
class LabelColumn:
    """Labels as a table or an archive has them. Nothing here assumes that they are classes."""

    values: Sequence[Any] | NDArray[Any]
    """Numbers or text, with a row for each sample."""
    place: Callable[[int], str]
    """Says where a row stands, as in "Line 3 of labels.csv"."""
    name: str | None = None
    """The column's name in the header."""
    class_names: Sequence[str] | None = None
    """What the file says that the numbers stand for."""
    categories: Sequence[str] = ()
    """The categories of a pandas Categorical."""
    ordered: bool = False
    parse: Callable[[], NDArray[Any]] | None = None
    """Reads text as the numbers that it is in its file, with NaN where it is none."""

    def as_numbers(self) -> NDArray[Any] | None:
        """The labels, if they are not all text."""
        numbers = self.parse() if self.parse else np.asarray(self.values)
        if numbers.dtype.kind not in "biuf" or (gaps := np.isnan(numbers)).all():
            return None
        if gaps.any():
            row = int(gaps.nonzero()[0][0])
            raise InputError(f"{self.place(row)} has no number for its label. Give it one.")
        return numbers


@dataclass(frozen=True)
class Labels:
    """A class for each sample, not yet matched to a model's outputs."""

    numbers: NDArray[Any] | Sequence[int]
    """Class indices, or positions in `names`."""
    names: Sequence[str] | None = None
    numbered: bool = True
    """Whether the data states these numbers. If not, they come from sorting the names."""
    doubt: str | None = None
    """Describes what looks like a typing error. It is raised unless the model has these classes."""
    column: str | None = None
    disputed: bool = False
    """Whether the file has an order of its own, beside the sorted one of `names`."""

    @classmethod
    def from_text(cls, labels: Sequence[str]) -> Self:
        names = sorted(set(labels))
        numbers = {name: number for number, name in enumerate(names)}
        return cls(np.array([numbers[label] for label in labels]), names, numbered=False)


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
    labels: Labels | LabelColumn
    names: Sequence[str] | None = None
    feature_names: Sequence[str] | None = None
    boolean_columns: tuple[int, ...] = ()
    notices: Notices = ()


@dataclass(frozen=True)
class ImageSource:
    read: Callable[[int], bytes]
    """Gives the encoded image at a position."""
    names: Sequence[str]
    labels: Labels | LabelColumn
    notices: Notices = ()

    @classmethod
    def of_files(
        cls, root: Path, files: Sequence[str], labels: Labels | LabelColumn, notices: Notices
    ) -> Self:
        stamps = [Stamp(root / file) for file in files]

        def read(position: int) -> bytes:
            with stamps[position]:
                return (root / files[position]).read_bytes()

        return cls(read, files, labels, notices)
