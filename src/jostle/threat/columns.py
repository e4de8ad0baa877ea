"""Turn arguments that name a table's columns into one value for each feature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jostle.errors import InputError
from jostle.names import Names


@dataclass(frozen=True)
class Columns:
    """The `shape` of one input, and the `names` of its columns if it has any."""

    shape: tuple[int, ...]
    names: Sequence[str] | None

    def spread(self, argument: str, values: Mapping[Any, Any], others: Any) -> list[list[Any]]:
        """One row of `values`, with `others` for the columns that are not named."""
        if len(self.shape) != 1:
            raise InputError(
                f"{argument} names columns, but the inputs have shape {self.shape} and are no "
                "table. Give an array of that shape."
            )
        names, row = Names("column", self.names, self.shape[0]), [others] * self.shape[0]
        keys: dict[int, object] = {}
        for column, value in values.items():
            row[place := names.position(argument, column)] = value
            if keys.setdefault(place, column) is not column:
                raise InputError(
                    f"{argument} names one column twice, as {keys[place]!r} and {column!r}. Keep "
                    "one of them."
                )
        return [row]

    def marking(self, argument: str, columns: Iterable[Any]) -> list[list[bool]]:
        return self.spread(argument, dict.fromkeys(columns, True), False)
