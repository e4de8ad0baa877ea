"""Turn arguments that name a table's columns into one value for each feature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from jostle.errors import InputError

_MOST_LISTED = 12


@dataclass(frozen=True)
class Columns:
    """A column is given by its name, in any letter case, or by its position from 0."""

    shape: tuple[int, ...]
    """Of one input."""
    names: Sequence[str] | None

    def spread(self, argument: str, values: Mapping[Any, Any], others: Any) -> list[list[Any]]:
        """One row, with `others` for the columns that are not named."""
        if len(self.shape) != 1:
            raise InputError(
                f"{argument} names columns, but the inputs have shape {self.shape} and are no "
                "table. Give an array of that shape."
            )
        row = [others] * self.shape[0]
        for column, value in values.items():
            row[self._position(argument, column)] = value
        return [row]

    def marking(self, argument: str, columns: Iterable[Any]) -> list[list[bool]]:
        return self.spread(argument, dict.fromkeys(columns, True), False)

    def _position(self, argument: str, column: Any) -> int:
        names = list(self.names or ())
        if isinstance(column, str):
            alike = [n for n in names if n.strip().casefold() == column.strip().casefold()]
            if column in names or len(alike) == 1:
                return names.index(column if column in names else alike[0])
            column = int(column) if column.isdecimal() else column
        if isinstance(column, Integral) and 0 <= int(column) < self.shape[0]:
            return int(column)
        listed = ", ".join(map(repr, names[:_MOST_LISTED])) + ", …" * (len(names) > _MOST_LISTED)
        known = f"Its columns are {listed}" if names else "It has no column names"
        raise InputError(
            f"{argument} names the column {column!r}, which the data does not have. {known}, and "
            f"its positions run from 0 to {self.shape[0] - 1}."
        )


def are_names(value: Any) -> bool:
    """A list of strings, or a pandas index of them."""
    listed = isinstance(value, Iterable) and not isinstance(value, Mapping)
    return listed and getattr(value, "ndim", 1) == 1 and any(isinstance(v, str) for v in value)
