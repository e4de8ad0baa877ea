"""The rows of a CSV file, as people and spreadsheets save them."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from jostle.data.source import Notices, left_out
from jostle.errors import InputError

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

ROWS_SEARCHED = 50
_SEPARATORS = ",;\t| "
_END = "\uffff"  # no character. It stays a row of its own unless a quote was left open


@dataclass(frozen=True)
class Sheet:
    path: Path
    separator: str
    header: Sequence[str]
    header_line: int = 0
    """0 if the file has none, and `header` only stands for it."""

    def records(self, is_data: Callable[[list[str]], bool], comments: list[int]) -> Iterator[Row]:
        """The rows of data, each as wide as the header. `comments` gets the lines passed over.

        `is_data` tells them from titles above the header, and from comments, which begin with #.
        """
        width = len(self.header)
        for line, cells in rows(self.path, self.separator):
            if line == self.header_line or (self.header_line and cells == self.header):
                continue
            padded = cells + [""] * (width - len(cells))
            if cells[0].startswith("#") and not is_data(padded):
                comments += [line] * (line > self.header_line)
            elif line < self.header_line:
                if is_data(padded):
                    raise InputError(
                        f"{self.place(line)} holds data, but the header comes only on line "
                        f"{self.header_line}. Move the header to the top."
                    )
            elif len(cells) > width:
                raise InputError(
                    f"{self.place(line)} has {len(cells)} cells where {width} are expected. Put "
                    f"quotes around text that holds {self.separator!r}, and keep it out of "
                    "numbers. From R, write the table with row.names = FALSE."
                )
            else:
                yield line, padded

    def place(self, line: int) -> str:
        return f"Line {line} of {self.path}"

    def about(self, comments: Sequence[int]) -> Notices:
        lines = [f"line {line}" for line in comments]
        return left_out("row", lines, "A row that begins with # is read as a comment.")


def first_rows(path: Path) -> dict[str, list[Row]]:
    """As each of the usual separators would give them. A wrong one may meet a fault early."""
    tops: dict[str, list[Row]] = {separator: [] for separator in _SEPARATORS}
    for separator, top in tops.items():
        with suppress(InputError):
            top.extend(islice(rows(path, separator), ROWS_SEARCHED))
    return tops


def rows(path: Path, separator: str) -> Iterator[Row]:
    """Those that hold anything, without empty cells at the end."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(chain(file, [_END]), delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and row != [_END]:
                    if cells[-1].endswith(_END):
                        raise csv.Error("a quote is never closed")
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"Line {line} of {path} is not valid CSV: {error}. Check its quotes."
            ) from None
