"""A table of features, from whichever format: what each column is for, and gaps in it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jostle.data.columns import Choice, listed, matching
from jostle.data.source import ArraySource, Labels, Notices, left_out
from jostle.errors import InputError

IGNORE = "If the model does not take the column, leave it out with --ignore-column."
_UNNAMED = re.compile(r"|#|Unnamed: \d+(\.\d+)*|__index_level_\d+__")
_ID = re.compile(r"(?i:(.*[ _.-])?(id|uuid)|index)|.*[a-z](Id|ID)")
_SURE_LABELS = ("label labels target targets",)


@dataclass(frozen=True)
class Roles:
    """Places among a table's `columns`."""

    columns: Sequence[str]
    label: int
    features: Sequence[int]
    ids: dict[int, Sequence[Any]]
    """The columns that only name the rows, with their values."""

    @classmethod
    def of(
        cls,
        columns: Sequence[str],
        values: Callable[[int], Sequence[Any]],
        choice: Choice,
        where: object,
        index: Sequence[str] = (),
    ) -> Self:
        """`index` has the columns that the file itself declares to name the rows."""
        kept = choice.kept(columns, where)
        if twice := [name for name, count in Counter(kept).items() if name and count > 1]:
            raise InputError(f"{where} has several columns {twice[0]!r}. Give each its own name.")
        if "index" in columns:  # a second reset_index() writes level_0
            index = [*index, "level_0"]
        label, wanted = columns.index(_label(kept, index, choice, where)), set(kept)
        features, ids = [], {}
        for place, name in enumerate(columns):
            if place == label or name not in wanted:
                continue
            unnamed = name in index or _UNNAMED.fullmatch(name)
            cells = values(place) if unnamed or _ID.fullmatch(name) else None
            if cells is None or not (unnamed or len(set(map(str, cells))) == len(cells)):
                features.append(place)
            elif any(cell != "" for cell in cells):
                ids[place] = cells
        if not features:
            raise InputError(f"{where} has no column of features beside its labels. Add them.")
        return cls(columns, label, features, ids)

    def source(
        self,
        rows: NDArray[np.float64],
        labels: Labels,
        place: Callable[[int], str],
        notices: Notices = (),
    ) -> ArraySource:
        features = [self.columns[column] for column in self.features]
        if not (finite := np.isfinite(rows)).all():
            row, column = divmod(int(finite.argmin()), len(features))
            raise InputError(
                f"{place(row)} has no finite number in the column {features[column]!r}. Fill the "
                f"gaps as in training, or remove those rows. {IGNORE}"
            )
        ids = [repr(self.columns[c]) if self.columns[c] else f"column {c + 1}" for c in self.ids]
        reason = (
            "An index, a column of ids or one without a name is no feature. If it is one, save it "
            "as an ordinary column with another name."
        )
        names = [str(cell) for cell in self.ids[max(self.ids)]] if self.ids else None
        labels = replace(labels, column=self.columns[self.label])
        return ArraySource(
            rows, labels, names, features, [*notices, *left_out("column", ids, reason)]
        )


def _label(columns: Sequence[str], index: Sequence[str], choice: Choice, where: object) -> str:
    """A `y`, a `class` or a `category` may just as well be a feature, unless it comes last."""
    guess = next(iter(choice.candidates(columns)), None)
    if guess is None or choice.label_column:
        return choice.label(columns, where)
    rivals = choice.rivals(guess, columns)
    if not matching([guess], _SURE_LABELS):
        after = columns[columns.index(guess) + 1 :]
        rivals += [one for one in after if one not in index and not _UNNAMED.fullmatch(one)][-1:]
    if rivals:
        raise InputError(
            f"In {where}, any of {listed([guess, *dict.fromkeys(rivals)])} could hold the labels. "
            "Name one with --label-column."
        )
    return guess
