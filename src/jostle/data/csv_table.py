"""The cells of a CSV file, as people and spreadsheets save them."""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.data.csv_layout import NO_CHARACTER, TRUTH, find_layout, is_number, number, read_rows
from jostle.data.features import Table
from jostle.data.folders import is_image_file
from jostle.data.labels import LabelColumn
from jostle.data.source import left_out
from jostle.errors import InputError

_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_CURE = "Write numbers with a decimal point and no thousands separators, in a file with commas."


class CsvTable(Table):
    """A table in a text file. Without a header, its columns are named 0, 1, 2 and so on."""

    def __init__(self, path: Path, label_column: str | None) -> None:
        self.path, self._lines = path, array("q")
        self._separator, self.header, self._start, self.first_rows = find_layout(path, label_column)
        widths = (len(cells) for cells in self.first_rows if not self._is_commented_out(cells))
        self.columns = self.header or [str(n) for n in range(next(widths, 1))]
        self._lists_images = any(is_image_file(path.parent, c) for c in chain(*self.first_rows))
        # One string for each column takes far less memory than one for each cell.
        rows, blocks = self._rows(), []
        while block := list(islice(rows, 100)):
            blocks.append(_joined_columns(block))
        if not blocks:
            raise InputError(f"{path} has no rows below its header. Add one for each sample.")
        self._texts = _joined_columns(blocks)

    def values(self, column: int) -> list[str]:
        return self._texts[column].split(NO_CHARACTER)

    def numbers(self, columns: Sequence[int]) -> list[NDArray[Any]]:
        arrays = [_as_numbers(self.values(column)) for column in columns]
        if all(np.isfinite(one).all() for one in arrays):  # otherwise the marks may be in text
            marks = [place for mark in ",." if (place := self._find_decimal_mark(mark, columns))]
            if len(marks) > 1:
                raise InputError(f"{marks[0]}. {marks[1]}. {_CURE}")
        return arrays

    def labels(self, column: int) -> LabelColumn:
        name, values = self.columns[column] if self.header else None, self.values(column)
        others = [other for other in self.columns if other and other != name]
        if name in values and all(map(is_number, others)):
            raise InputError(
                f"Line {self._start} of {self.path} could be a header or a sample, since {name!r} "
                "is also a label. Add a header of words, such as age,income,label. A table without "
                "one needs the labels' position in --label-column, counted from 0."
            )
        return LabelColumn(values, self.place, name, parse=lambda: 1.0 * self.numbers([column])[0])

    def place(self, row: int) -> str:
        return f"Line {self._lines[row]} of {self.path}"

    def _rows(self) -> Iterator[list[str]]:
        """Yield the rows of data, each as wide as the header, and note their lines."""
        header, start, width, comments = self.header, self._start, len(self.columns), []
        for line, cells in read_rows(self.path, self._separator):
            if line < start:
                if self._holds_data(cells):
                    raise InputError(
                        f"Line {line} of {self.path} holds data, but the header comes only on "
                        f"line {start}. Move the header to the top."
                    )
            elif header and (line == start or cells == header):  # joined files repeat it
                continue
            elif cells[0].startswith("#") and not self._holds_data(cells):
                comments.append(f"line {line}")
            elif len(cells) > width:
                raise InputError(
                    f"Line {line} of {self.path} has {len(cells)} cells, but line {start} has "
                    f"{width}. Put quotes around text that holds {self._separator!r}, and keep it "
                    "out of numbers. From R, write the table with row.names = FALSE."
                )
            else:
                self._lines.append(line)
                yield cells + [""] * (width - len(cells))
        self.notices = left_out("row", comments, "A row that begins with # is read as a comment.")

    def _holds_data(self, cells: Sequence[str]) -> bool:
        """Tell a sample from a title or a comment."""
        if self._is_commented_out(cells):
            return False
        if self._lists_images:
            return any(is_image_file(self.path.parent, cell) for cell in cells)
        numbers, width = sum(map(is_number, cells)), len(self.columns)
        return 2 * numbers >= width or (numbers > 0 and len(cells) >= width)

    def _is_commented_out(self, cells: Sequence[str]) -> bool:
        return self._separator.join(cells[:2]).startswith("# ")

    def _find_decimal_mark(self, mark: str, columns: Sequence[int]) -> str | None:
        """Say where a point or a comma occurs, if it does. Refuse one that may mark thousands."""
        if not (marked := [column for column in columns if mark in self._texts[column]]):
            return None
        row, cell = next(found for found in enumerate(self.values(marked[0])) if mark in found[1])
        place = f"{self.place(row)} has {cell!r}"
        # Where the point groups thousands, spreadsheets separate cells by semicolons or tabs.
        if mark == "." and self._separator not in ";\t":
            return place
        # Between tabs, 5.123 is taken for three decimals unless its column also has a bare 900.
        is_fixed_point = (mark, self._separator) == (".", "\t")
        for cell in chain.from_iterable(map(self.values, marked)):
            if mark in cell and not _COULD_BE_THOUSANDS.fullmatch(cell):
                return place
            is_fixed_point &= mark in cell
        if is_fixed_point:
            return place
        raise InputError(f"{place}, where {mark!r} could mark decimals or thousands. {_CURE}")


def _joined_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    return [NO_CHARACTER.join(column) for column in zip(*rows, strict=True)]


def _as_numbers(cells: Sequence[str]) -> NDArray[Any]:
    is_boolean = all(cell.lower() in TRUTH for cell in cells)
    return np.fromiter(map(number, cells), bool if is_boolean else float)
