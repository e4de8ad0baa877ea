"""Split a CSV file into rows, and find its separator and its header, if it has one.

The csv module splits the lines. pandas would not give their numbers, and silently takes the first
cells of rows that are too long for an index.
"""

import csv
import math
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from jostle.data.columns import ANY_LABEL_NAME, FILE_NAMES, matching
from jostle.data.folders import is_image, is_image_file
from jostle.errors import InputError

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

NO_CHARACTER = "\ud800"
"""Half of a surrogate pair, which UTF-8 text cannot hold."""
TRUTH = {"true": 1.0, "false": 0.0}
_SEPARATORS = "\t;|, "
_SEARCHED = 50  # rows, and cells in each


def number(cell: str) -> float:
    """Read a number with either decimal mark, or True or False. Anything else gives NaN."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    try:
        # Python would read 2024_01 as 202401.
        return math.nan if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        return TRUTH.get(cell.lower(), math.nan)


def is_number(cell: str) -> bool:
    return math.isfinite(number(cell))


def read_rows(path: Path, separator: str) -> Iterator[Row]:
    """Yield the rows that hold anything, without empty cells at their end."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        # The added line stays a row of its own unless a quote was left open.
        reader = csv.reader(chain(file, [NO_CHARACTER]), delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if cells and row != [NO_CHARACTER]:
                    if cells[-1].endswith(NO_CHARACTER):
                        raise csv.Error("a quote is never closed")
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"Line {line} of {path} is not valid CSV: {error}. Check its quotes."
            ) from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def find_layout(
    path: Path, label_column: str | None
) -> tuple[str, list[str] | None, int, list[list[str]]]:
    """Find the separator, the header, the line below any titles, and the first rows of data.

    The separator is the one that shows a column of labels, and the most numbers and image files.
    """
    tops: dict[str, list[Row]] = {separator: [] for separator in _SEPARATORS}
    for separator, top in tops.items():
        with suppress(InputError):  # which may be the fault of a wrong separator
            top.extend(islice(read_rows(path, separator), _SEARCHED))
    headers = {one: _named_header(top, one, label_column) for one, top in tops.items()}

    def fit(separator: str) -> tuple[int, ...]:
        below_titles = tops[separator][len(tops[separator]) // 2 :]
        rows = [cells[:_SEARCHED] for _, cells in below_titles]
        values = sum(is_number(c) or is_image_file(path.parent, c) for c in chain(*rows))
        named, split = headers[separator] is not None, sum(len(cells) > 1 for cells in rows)
        # Spaces also occur inside cells, so another separator that shows any values comes first.
        return values > 0, named, separator != " ", values, split

    separator = max(tops, key=fit)
    if not (top := tops[separator]) and not any(read_rows(path, separator)):
        raise InputError(f"{path} is empty. Save it again.")
    start, header = headers[separator] or _first_row(top, separator)
    below = [cells for line, cells in top if line >= start + bool(header)]
    return separator, header and _with_row_numbers(header, below), start, below


def _count_values(cells: Sequence[str]) -> int:
    return sum(is_number(cell) or is_image(cell) for cell in cells[:_SEARCHED])


def _named_header(top: Sequence[Row], separator: str, label_column: str | None) -> Row | None:
    """Find the row that has the name of the column of labels."""
    names = [label_column.replace(" ", "_")] if label_column else ANY_LABEL_NAME
    position = int(label_column) if label_column and label_column.isdecimal() else math.inf
    found, widest = [], 1
    for line, cells in top:
        values, is_widest = _count_values(cells), len(cells) > widest
        widest = max(widest, len(cells))
        # A `y` among numbers is a name in the table's first row, and a label further down.
        if len(cells) == 1 or any(map(is_image, cells)) or (values and not is_widest):
            continue
        # An 8 that could be a position is a name only among words.
        if len(cells) <= position or 2 * values < _count_values(top[-1][1]):
            # numpy.savetxt writes its header as a comment.
            header = [cells[0].removeprefix("# ").lstrip(), *cells[1:]]
            header = header[1:] if separator == " " and header[0] == "#" else header
            found += [(line, header)] if matching(header, names) else []
    # A line of details above the table may hold a word such as "target" too.
    return max(found, key=lambda r: (bool(matching(r[1], FILE_NAMES)), len(r[1])), default=None)


def _first_row(top: Sequence[Row], separator: str) -> tuple[int, list[str] | None]:
    """Find the first row with values. The row before it is a header if it is as wide."""
    rows = [row for row in top if not separator.join(row[1]).startswith("# ")] or top
    first = next((n for n, (_, cells) in enumerate(rows) if _count_values(cells)), None)
    if first is None or _counts_columns(rows[first][1]):
        return rows[first or 0]
    below = [cells for _, cells in rows[first:]]
    if first and len(_with_row_numbers(rows[first - 1][1], below)) >= len(below[0]):
        return rows[first - 1]
    return rows[first][0], None


def _counts_columns(cells: Sequence[str]) -> bool:
    """Tell the header 0,1,2,… that pandas writes for columns without names. 1,2,3 may be data."""
    names = cells if cells[0] else cells[1:]
    return _counts(names) and (names[0] == "0" or len(names) > 3)


def _with_row_numbers(header: list[str], below: Sequence[Sequence[str]]) -> list[str]:
    """Give R's column of row numbers the cell that its header lacks."""
    numbered = all(len(cells) == len(header) + 1 for cells in below)
    return ["", *header] if numbered and _counts([cells[0] for cells in below]) else header


def _counts(cells: Sequence[str]) -> bool:
    sequences = ([str(start + n) for n in range(len(cells))] for start in (0, 1))
    return len(cells) > 1 and list(cells) in sequences
