"""A table of features in a CSV file. A number is read only where it has one meaning."""

import re
import unicodedata
from array import array
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from jostle.data.columns import Choice
from jostle.data.delimited import Sheet
from jostle.data.features import IGNORE, Roles
from jostle.data.label_text import read_labels
from jostle.data.source import ArraySource
from jostle.errors import InputError

_WORDS = {"true": 1.0, "false": 0.0, "": np.nan}
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = "Write numbers with a decimal point, and without thousands separators or units."


def read_features(sheet: Sheet, choice: Choice) -> ArraySource:
    def is_data(cells: Sequence[str]) -> bool:
        numbers = sum(bool(cell) and number(cell) is not None for cell in cells)
        filled = 2 * numbers >= len(cells) or (numbers > 0 and all(cells))
        return filled and not cells[0].startswith("# ")

    def values(column: int) -> list[str]:
        return [cells[column] for _, cells in sheet.records(is_data, [])]

    roles = Roles.of(sheet.header, values, choice, sheet.path)
    numbers, lines, labels, comments = array("d"), array("q"), list[str](), list[int]()
    marks = _DecimalMarks(sheet)
    for line, cells in sheet.records(is_data, comments):
        features = [cells[column] for column in roles.features]
        row = _numbers(features)
        if None in row:
            column = roles.features[row.index(None)]
            raise InputError(
                f"{sheet.place(line)} has {cells[column]!r} in the column "
                f"{sheet.header[column]!r}, where a number is needed. {_PLAIN} {IGNORE}"
            )
        marks.see(line, features)
        numbers.extend(row)  # type: ignore[arg-type]
        lines.append(line)
        labels.append(cells[roles.label])
    if not labels:
        raise InputError(f"{sheet.path} has no rows below its header. Add one for each sample.")
    named = any(number(sheet.header[column]) is None for column in roles.features)
    if not named and sheet.header[roles.label] in labels:
        raise InputError(
            f"{sheet.place(sheet.header_line)} holds a label where a header would name the column. "
            "Add a header such as age,income,label."
        )
    marks.require_clear()

    def place(row: int) -> str:
        return sheet.place(lines[row])

    rows = np.frombuffer(numbers).reshape(len(labels), -1)
    return roles.source(rows, read_labels(labels, place), place, sheet.about(comments))


def _numbers(cells: Sequence[str]) -> Sequence[float | None]:
    if "_" not in "".join(cells):
        with suppress(ValueError):
            return list(map(float, cells))
    return list(map(number, cells))


def number(cell: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-").replace(",", ".")
    try:
        return None if "_" in text else float(text)  # Python would read 2024_01 as 202401
    except ValueError:
        return _WORDS.get(text)


class _DecimalMarks:
    """1,234 is a fraction only in a table that elsewhere shows the comma to be its decimal mark."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._first: dict[str, tuple[int, str]] = {}
        # Where the point groups thousands, spreadsheets separate cells by semicolons or tabs.
        self._sure = set() if sheet.separator in ";\t" else {"."}

    def see(self, line: int, cells: Sequence[str]) -> None:
        for mark in ".,":
            if not (mark in self._first and mark in self._sure) and mark in "".join(cells):
                marked = [cell for cell in cells if mark in cell]
                self._first.setdefault(mark, (line, marked[0]))
                if not all(map(_THOUSANDS.fullmatch, marked)):
                    self._sure.add(mark)

    def require_clear(self) -> None:
        for mark, (line, cell) in self._first.items():
            if mark not in self._sure:
                raise InputError(
                    f"{self._sheet.place(line)} has {cell!r}, where {mark!r} could mark decimals "
                    f"or thousands. {_PLAIN} Separate the cells by commas."
                )
        if len(self._first) > 1:
            (line, cell), (other_line, other) = self._first[","], self._first["."]
            raise InputError(
                f"{self._sheet.place(line)} has {cell!r}, but line {other_line} has {other!r}. "
                f"{_PLAIN}"
            )
