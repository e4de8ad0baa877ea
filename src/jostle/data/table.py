"""Find a CSV file's header, and tell a list of images from a table of features."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jostle.data.columns import FILE_NAMES, Choice, listed, matching
from jostle.data.delimited import ROWS_SEARCHED, Row, Sheet, first_rows
from jostle.data.feature_text import read_features
from jostle.data.image_list import could_be_image, read_image_list, read_paths
from jostle.data.pictures import SUFFIXES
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
            read = read_image_list if _lists_images(sheet, below, choice) else read_features
            return read(sheet, choice)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def _without_header(path: Path, tops: Mapping[str, Sequence[Row]]) -> ImageSource | None:
    """A file and a label on each line, or a path alone."""
    every_row = (cells for top in tops.values() for _, cells in top)
    if any(matching(cells, FILE_NAMES) and Choice().candidates(cells) for cells in every_row):
        return None
    for separator, top in tops.items():
        first = next((c for _, c in top if _is_image(c[0]) or not c[0].startswith("#")), [])
        if len(first) == 2 and _is_image(first[0]):
            return read_image_list(Sheet(path, separator, ("file", "label")), Choice())
    lines = tops["\t"]
    if lines and all(len(cells) == 1 for _, cells in lines) and _is_image(lines[-1][1][0]):
        return read_paths(path, lines[0])
    return None


def _with_header(path: Path, tops: Mapping[str, Sequence[Row]], choice: Choice) -> Sheet:
    for separator, top in tops.items():
        named = [(line, _uncommented(cells, separator)) for line, cells in top]
        if found := [row for row in named if len(row[1]) > 1 and choice.candidates(row[1])]:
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


def _lists_images(sheet: Sheet, below: Sequence[Sequence[str]], choice: Choice) -> bool:
    """A column such as `id` or `name` may just as well stand beside features."""
    columns = choice.kept(sheet.header, sheet.path)
    files = [sheet.header.index(name) for name in matching(columns, FILE_NAMES)]
    cells = (row[column] for row in below for column in files if column < len(row))
    return bool(files) and (
        len(columns) == 2 or any(could_be_image(sheet.path.parent, cell) for cell in cells)
    )


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)
