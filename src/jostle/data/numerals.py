"""Read numbers from text, and refuse those whose point or comma has two meanings."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from jostle.errors import InputError

TRUTH_VALUES = {"true": 1.0, "false": 0.0}
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_CURE = "Write numbers with a decimal point and no thousands separators, in a file with commas."


def number(cell: str) -> float:
    """Read a number with either decimal mark, or True or False. Anything else gives NaN."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    try:
        # Python would read 2024_01 as 202401.
        return math.nan if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        return TRUTH_VALUES.get(cell.lower(), math.nan)


class DecimalMarks:
    """Follows a table's rows, to see whether its points or commas can only mark decimals."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._first: dict[str, tuple[int, str]] = {}
        # Where the point groups thousands, spreadsheets separate cells by semicolons or tabs.
        self._decimal = set() if separator in ";\t" else {"."}
        self._has_point: set[tuple[int, bool]] = set()

    def see(self, row: int, cells: Sequence[str]) -> None:
        text = "".join(cells)
        for mark in ".,":
            if mark in text and not (mark in self._first and mark in self._decimal):
                marked = [cell for cell in cells if mark in cell]
                self._first.setdefault(mark, (row, marked[0]))
                if not all(map(_COULD_BE_THOUSANDS.fullmatch, marked)):
                    self._decimal.add(mark)
        if "." not in self._decimal and self._separator == "\t":
            self._has_point.update(enumerate(["." in cell for cell in cells]))

    def require_clear(self, place: Callable[[int], str]) -> None:
        # Between tabs, 5.123 is taken for three decimals unless its column also has a bare 900.
        columns = [column for column, _ in self._has_point]
        if self._separator == "\t" and len(set(columns)) == len(columns):
            self._decimal.add(".")
        for mark, (row, cell) in self._first.items():
            if mark not in self._decimal:
                raise InputError(
                    f"{place(row)} has {cell!r}, where {mark!r} could mark decimals or thousands. "
                    f"{_CURE}"
                )
        if len(self._first) > 1:
            (row, cell), (other_row, other) = self._first[","], self._first["."]
            raise InputError(
                f"{place(row)} has {cell!r}. {place(other_row)} has {other!r}. {_CURE}"
            )
