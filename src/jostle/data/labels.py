"""Read labels as numbers or as classes, and find the typing errors among them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jostle.errors import InputError, require_within
from jostle.names import NUMBER, THREE_DECIMALS, normalized

_GAP = re.compile(r"#?n/a|na|<na>|nan|null|[-?]|#[\w/ ¡¿]+[!?]|#{2,}|#NV|Err:\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Labels:
    """A class for each sample, not yet matched to a model's outputs."""

    numbers: NDArray[Any] | Sequence[int]
    """Class indices, or positions in `names`."""
    names: Sequence[str] | None = None
    ranked: bool = False
    """Whether the numbers come from sorting the names, and not from the data."""
    doubt: str | None = None
    """Describes what looks like a typing error. It is raised unless the model has these classes."""

    @classmethod
    def from_text(cls, labels: Sequence[str], others: Sequence[str] = ()) -> Self:
        """Number the names in sorted order. `others` are classes that may have no sample."""
        names = sorted({*labels, *others})
        numbers = {name: number for number, name in enumerate(names)}
        return cls(np.array([numbers[label] for label in labels]), names, ranked=True)


@dataclass(frozen=True)
class LabelColumn:
    """Labels as a table or an archive has them, which need not be classes."""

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
    """Reads the text of a CSV file as numbers, with NaN where it is none."""

    def as_numbers(self) -> NDArray[Any] | None:
        """Read the labels for a criterion. None if they are all text."""
        numbers = self.parse() if self.parse else np.asarray(self.values)
        if numbers.dtype.kind not in "biuf" or (gaps := np.isnan(numbers)).all():
            return None
        if gaps.any():
            row = int(gaps.nonzero()[0][0])
            raise InputError(f"{self.place(row)} has no number for its label. Give it one.")
        return numbers

    def as_classes(self, numbers_are_names: bool = False) -> Labels:
        values = self.values
        if isinstance(values, np.ndarray):
            values = values.ravel() if values.size == len(values) else values
        elif None in values:
            raise InputError(
                f"{self.place(values.index(None))} has no label. Add one in every row."
            )
        # A negative number is no index, but it can be a class's name.
        is_signed = isinstance(values[0], Real) and not self.class_names and np.min(values) < 0
        if not (numbers_are_names or is_signed or isinstance(values[0], str)):
            return Labels(values, self.class_names)
        texts, categories = list(map(str, values)), list(map(str, self.categories))
        # pandas sorts categories by default, so a sorted order says nothing.
        if self.ordered or categories != sorted(categories):
            numbers = {name: number for number, name in enumerate(categories)}
            return Labels([numbers[text] for text in texts], categories)
        return self._ranked(texts, categories)

    def _ranked(self, texts: Sequence[str], categories: Sequence[str]) -> Labels:
        distinct = dict.fromkeys([*texts, *categories])
        require_within("classes", len(distinct), "The number of different labels")
        fixed_point = all(THREE_DECIMALS.search(text) for text in distinct)
        names = {text: normalized(text, fixed_point) for text in distinct}
        labels = [names[text] for text in texts]

        def place(name: str) -> str:
            return self.place(labels.index(name)) if name in labels else "A category"

        if "" in names.values():
            raise InputError(f"{place('')} has no label. Add one in every row.")
        found = Labels.from_text(labels, list(names.values()))
        if typo := _find_typo(list(dict.fromkeys(names.values()))):
            name, complaint = typo
            return replace(found, doubt=f"{place(name)} has {complaint}")
        return found


def _find_typo(names: Sequence[str]) -> tuple[str, str] | None:
    """Find an "n/a", "1O" or "Cat", which would become a class and shift the others' numbers."""
    mostly_numbers = 2 * sum(name.isdecimal() for name in names) >= len(names)
    spellings: dict[str, str] = {}
    for name in names:
        if _GAP.fullmatch(name):
            return name, f"{name!r} for a label. Label or remove it."
        if not name.isdecimal() and (mostly_numbers or NUMBER.fullmatch(name)):
            return name, f"the label {name!r}. Write names, or else whole numbers from 0."
        first = spellings.setdefault(name.casefold().rstrip(".\0"), name)
        if len(name) > 1 and first != name:
            return name, f"{name!r}, and an earlier one {first!r}. Spell each class in one way."
    return None
