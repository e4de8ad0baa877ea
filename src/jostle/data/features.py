"""Sort a table's columns into labels, ids and features."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from jostle.data.columns import ANY_LABEL_NAME, Choice, matching
from jostle.data.labels import LabelColumn
from jostle.data.source import Notices, Source, left_out
from jostle.errors import InputError
from jostle.names import listed

_UNNAMED = re.compile(r"|#|Unnamed: \d+(\.\d+)*|__index_level_\d+__")
_ID = re.compile(r"(?i:(.*[ _.-])?(id|uuid)|index)|.*[a-z](Id|ID)")
_ONLY_FOR_LABELS = ("label labels target targets",)
_WHY_NO_FEATURE = (
    "An index, a column of ids or one without a name is no feature. If it is one, save it as an "
    "ordinary column with another name."
)


class Table(Protocol):
    """A CSV or Parquet file with at least one row. The methods take positions of columns."""

    path: Path
    columns: Sequence[str]
    index_columns: Collection[str] = ()
    """The columns that the file itself declares to name the rows."""
    notices: Notices = ()

    def values(self, column: int) -> list[Any]:
        """Give the cells as they are stored."""

    def numbers(self, columns: Sequence[int]) -> list[NDArray[Any]]:
        """Give each column as booleans, or else as floats with NaN where a cell is no number."""

    def labels(self, column: int) -> LabelColumn:
        """Give the cells with what the file says about them."""

    def place(self, row: int) -> str:
        """Say where a row stands, as in "Line 3 of labels.csv"."""


def read_features(table: Table, choice: Choice) -> Source:
    names, kept = table.columns, choice.kept(table.columns)
    counts = Counter(names[n] for n in kept if names[n])
    if twice := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{table.path} has several columns {twice[0]!r}. Give each its own name.")
    index = {*table.index_columns, *filter(_UNNAMED.fullmatch, names)}
    if "index" in names:  # a second reset_index() writes level_0
        index.add("level_0")
    label = _find_label(table, kept, index, choice)

    def is_id(column: int) -> bool:
        cells = table.values(column) if _ID.fullmatch(names[column]) else []
        return names[column] in index or 0 < len(set(map(str, cells))) == len(cells)

    ids = {n: table.values(n) for n in kept if n != label and is_id(n)}
    features = [n for n in kept if n != label and n not in ids]
    if not features:
        raise InputError(f"{table.path} has no column of features beside its labels. Add them.")

    labels, columns = table.labels(label), table.numbers(features)
    rows = np.stack(columns, axis=1, dtype=np.float64)
    if not (finite := np.isfinite(rows)).all():
        row, column = divmod(int(finite.argmin()), len(features))
        raise _no_number(table, row, features[column])
    filled = [n for n, values in ids.items() if any(value != "" for value in values)]
    unread = [repr(names[n]) if names[n] else f"column {n}" for n in filled]
    return Source(
        rows,
        labels,
        names=[str(value) for value in ids[filled[-1]]] if filled else None,
        feature_names=[names[n] for n in features],
        boolean_columns=tuple(n for n, column in enumerate(columns) if column.dtype == bool),
        notices=[*table.notices, *left_out("column", unread, _WHY_NO_FEATURE)],
    )


def _find_label(table: Table, kept: Sequence[int], index: Collection[str], choice: Choice) -> int:
    """Refuse to guess between columns. A `y` or a `class` may be a feature unless it comes last."""
    names = [table.columns[n] for n in kept]
    if not choice.label_column and (usual := matching(names, ANY_LABEL_NAME)):
        candidates = [usual[0], *choice.alternatives(usual[0], names)]
        if not matching(usual[:1], _ONLY_FOR_LABELS):
            candidates += [name for name in names if name not in index][-1:]
        if len(distinct := list(dict.fromkeys(candidates))) > 1:
            raise InputError(
                f"In {table.path}, any of {listed(distinct)} could hold the labels. Name one with "
                "--label-column."
            )
    return choice.label(table.columns, kept, table.path)


def _no_number(table: Table, row: int, column: int) -> InputError:
    cell = table.values(column)[row]
    found = "" if cell in ("", None) else f", but {cell!r:.80}"
    return InputError(
        f"{table.place(row)} has no finite number in the column {table.columns[column]!r}{found}. "
        "Fill gaps and encode text as in training, and write numbers without units or thousands "
        "separators. If the model does not take the column, leave it out with --ignore-column."
    )
