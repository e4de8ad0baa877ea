"""Sort a table's columns into labels, ids and features."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from jostle.data.columns import ANY_LABEL_NAME, Choice, matching
from jostle.data.source import ArraySource, left_out
from jostle.data.table import Table
from jostle.errors import InputError
from jostle.names import listed

_UNNAMED = re.compile(r"|#|Unnamed: \d+(\.\d+)*|__index_level_\d+__")
_ID = re.compile(r"(?i:(.*[ _.-])?(id|uuid)|index)|.*[a-z](Id|ID)")
_ONLY_FOR_LABELS = ("label labels target targets",)
_WHY_NO_FEATURE = (
    "An index, a column of ids or one without a name is no feature. If it is one, save it as an "
    "ordinary column with another name."
)


def read_features(table: Table, choice: Choice) -> ArraySource:
    names, kept = table.columns, choice.kept(table.columns)
    counts = Counter(names[n] for n in kept if names[n])
    if twice := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{table.path} has several columns {twice[0]!r}. Give each its own name.")
    index = {*table.index_columns, *filter(_UNNAMED.fullmatch, names)}
    if "index" in names:  # a second reset_index() writes level_0
        index.add("level_0")
    label = _find_label(table, kept, index, choice)

    maybe_ids = [n for n in kept if n != label and (names[n] in index or _ID.fullmatch(names[n]))]
    labels, *cells = table.values([label, *maybe_ids])
    ids = {
        n: values
        for n, values in zip(maybe_ids, cells, strict=True)
        if names[n] in index or len(set(map(str, values))) == len(values)
    }
    features = [n for n in kept if n != label and n not in ids]
    if not features:
        raise InputError(f"{table.path} has no column of features beside its labels. Add them.")

    label_column = table.labels(label, labels)
    rows, boolean_columns = table.numbers(features)
    if not (finite := np.isfinite(rows)).all():
        row, column = divmod(int(finite.argmin()), len(features))
        raise _no_number(table, row, features[column])
    filled = [n for n, values in ids.items() if any(value != "" for value in values)]
    unread = [repr(names[n]) if names[n] else f"column {n}" for n in filled]
    return ArraySource(
        rows,
        label_column,
        names=[str(value) for value in ids[filled[-1]]] if filled else None,
        feature_names=[names[n] for n in features],
        boolean_columns=boolean_columns,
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
    cell = table.values([column])[0][row]
    found = "" if cell in ("", None) else f", but {cell!r:.80}"
    return InputError(
        f"{table.place(row)} has no finite number in the column {table.columns[column]!r}{found}. "
        "Fill gaps and encode text as in training, and write numbers without units or thousands "
        "separators. If the model does not take the column, leave it out with --ignore-column."
    )
