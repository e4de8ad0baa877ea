"""What the reader of a file format finds, before it is fitted to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jostle.data.disk import Rows
from jostle.data.labels import LabelColumn, Labels

Notices = Sequence[tuple[str, str]]
"""The code and the message of each warning."""


@dataclass(frozen=True)
class Source:
    """The fields after `labels` are those of `Samples`."""

    inputs: Rows | Callable[[int], bytes]
    """An array, or a function that gives the encoded image at a position."""
    labels: Labels | LabelColumn
    names: Sequence[str] | None = None
    notices: Notices = ()
    feature_names: Sequence[str] | None = None
    boolean_columns: tuple[int, ...] = ()


def left_out(thing: str, names: Sequence[str], reason: str) -> Notices:
    """Warn of the files, rows or columns that were not read, if there are any."""
    if not names:
        return []
    many = f"{len(names):,} {thing}s of the data were left out, such as"
    count = many if len(names) > 1 else f"1 {thing} of the data was left out:"
    return [(f"unread-{thing}s", f"{count} {names[0]}. {reason}")]
