"""Find a CSV file's header, and tell a list of images from a table of features."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jostle.data.columns import FILE_NAMES, Choice, listed, matching
from jostle.data.delimited import ROWS_SEARCHED, Row, Sheet, first_rows
from jostle.data.feature_text import number, read_features
from jostle.data.image_list import file_column, is_file, is_image, read_image_list, read_paths
from jostle.data.source import ArraySource, ImageSource
from jostle.data.stamps import Stamp
from jostle.errors import InputError


def read_table(path: Path, choice: Choice) -> ArraySource | ImageSource:
    try:
        with Stamp(path):
            tops = first_rows(path)
            if not choice.label_column and (source := _without_header(path, tops)):
                return source
            sheet = _with_header(path, tops, choice)
            below = [cells for line, cells in tops[sheet.separator] if line > sheet.header_line]
            if _numbers_its_rows(sheet, below):
                sheet = replace(sheet, header=["", *sheet.header])
            if (file := file_column(sheet, below, choice)) is None:
                return read_features(sheet, choice)
            return read_image_list(sheet, file, choice)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def _without_header(path: Path, tops: Mapping[str, Sequence[Row]]) -> ImageSource | None:
    """A file and a label on each line, in either order, or a path alone."""
    every_row = (cells for top in tops.values() for _, cells in top)
    if any(matching(cells, FILE_NAMES) and Choice().candidates(cells) for cells in every_row):
        return None
    for separator, top in tops.items():
        first = next((c for _, c in top if is_image(c[0]) or not c[0].startswith("#")), [])
        if len(first) == 2 and is_image(first[0]):
            return read_image_list(Sheet(path, separator, ("file", "label")), "file", Choice())
        if len(first) == 2 and is_image(first[1]) and is_file(path.parent, first[1]):
            return read_image_list(Sheet(path, separator, ("label", "file")), "file", Choice())
    lines = tops["\t"]
    if lines and all(len(cells) == 1 for _, cells in lines) and is_image(lines[-1][1][0]):
        return read_paths(path, lines[0])
    return None


def _with_header(path: Path, tops: Mapping[str, Sequence[Row]], choice: Choice) -> Sheet:
    for separator, top in tops.items():
        named = [(line, _uncommented(cells, separator)) for line, cells in top]
        found = [row for row in named if len(row[1]) > 1 and choice.candidates(row[1])]
        if found := [row for row in found if choice.label_column or not _is_record(row, named)]:
            # A line of details above the table may hold a word such as "target" too.
            line, header = max(found, key=lambda r: (bool(matching(r[1], FILE_NAMES)), len(r[1])))
            return Sheet(path, separator, header, line)
    seen = [cells for top in tops.values() for _, cells in top[:1]]
    if not seen:
        raise InputError(f"{path} is empty. Save it again.")
    wanted = repr(choice.label_column) if choice.label_column else "of labels"
    raise InputError(
        f"{path} has no header with a column {wanted} in its first {ROWS_SEARCHED} rows. It begins "
        f"with {listed(next((cells for cells in seen if len(cells) > 1), seen[0]))}. Name the "
        "column with --label-column, or add a header such as file,label or age,income,label."
    )


def _uncommented(cells: list[str], separator: str) -> list[str]:
    """numpy.savetxt writes its header as a comment."""
    if separator == " " and cells[0] == "#":
        return cells[1:]
    return [re.sub(r"^# +", "", cells[0]), *cells[1:]]


def _is_record(row: Row, top: Sequence[Row]) -> bool:
    """Values below a row of names. Their `y` or `target` is a label, and not a column's name."""

    def has_values(cells: Sequence[str]) -> bool:
        return any(is_image(cell) or number(cell) is not None for cell in cells if cell)

    line, cells = row
    above = (other for at, other in top if at < line and len(other) == len(cells))
    is_header = matching(cells, FILE_NAMES) or not has_values(cells)
    return not is_header and not all(map(has_values, above))


def _numbers_its_rows(sheet: Sheet, below: Sequence[Sequence[str]]) -> bool:
    """R's write.table gives the column of row numbers no cell in the header."""
    wider = [cells[0] for cells in below if len(cells) == len(sheet.header) + 1]
    counts = ([str(n + start) for n in range(len(below))] for start in (0, 1))
    return len(wider) > 1 and wider in counts
