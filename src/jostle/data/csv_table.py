"""The rows of a CSV file, as people and spreadsheets save them."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jostle.data.csv_layout import find_layout, is_image_file, is_number, read_rows
from jostle.data.numerals import TRUTH_VALUES, DecimalMarks, number
from jostle.data.source import LabelColumn, left_out
from jostle.data.table import Table
from jostle.errors import InputError


class CsvTable(Table):
    """A table in a text file. Without a header, its columns are named 0, 1, 2 and so on."""

    def __init__(self, path: Path, label_column: str | None) -> None:
        self.path, self.layout = path, find_layout(path, label_column)
        rows = self.layout.first_rows
        widths = (len(cells) for cells in rows if not self._is_commented_out(cells))
        self.columns = self.layout.header or [str(n) for n in range(next(widths, 1))]
        self._lists_images = any(is_image_file(path.parent, cell) for cell in chain(*rows))
        self._lines = array("q")

    def values(self, columns: Sequence[int]) -> list[list[str]]:
        cells = [row[column] for row in self._rows() for column in columns]
        return [cells[n :: len(columns)] for n in range(len(columns))]

    def numbers(self, columns: Sequence[int]) -> tuple[NDArray[np.float64], tuple[int, ...]]:
        numbers, marks = array("d"), DecimalMarks(self.layout.separator)
        booleans = list(range(len(columns)))
        for position, row in enumerate(self._rows()):
            cells = [row[column] for column in columns]
            numbers.extend(map(number, cells))
            marks.see(position, cells)
            booleans = booleans and [n for n in booleans if cells[n].lower() in TRUTH_VALUES]
        matrix = np.frombuffer(numbers).reshape(-1, len(columns))
        if np.isfinite(matrix).all():  # otherwise the marks may be those of text
            marks.require_clear(self.place)
        return matrix, tuple(booleans)

    def labels(self, column: int, values: Sequence[str]) -> LabelColumn:
        name = self.columns[column] if self.layout.header else None
        others = [other for other in self.columns if other and other != name]
        if name in values and all(map(is_number, others)):
            raise InputError(
                f"Line {self.layout.start} of {self.path} could be a header or a sample, since "
                f"{name!r} is also a label. Add a header of words, such as age,income,label. A "
                "table without one needs the labels' position in --label-column, counted from 0."
            )
        return LabelColumn(values, self.place, name, parse=lambda: self.numbers([column])[0][:, 0])

    def place(self, row: int) -> str:
        return f"Line {self._lines[row]} of {self.path}"

    def _rows(self) -> Iterator[list[str]]:
        """Yield the rows of data, each as wide as the header, and note their lines."""
        header, start, width = self.layout.header, self.layout.start, len(self.columns)
        self._lines, comments = array("q"), []
        for line, cells in read_rows(self.path, self.layout.separator):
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
                    f"{width}. Put quotes around text that holds {self.layout.separator!r}, and "
                    "keep it out of numbers. From R, write the table with row.names = FALSE."
                )
            else:
                self._lines.append(line)
                yield cells + [""] * (width - len(cells))
        if not self._lines:
            raise InputError(f"{self.path} has no rows below its header. Add one for each sample.")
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
        return self.layout.separator.join(cells[:2]).startswith("# ")
