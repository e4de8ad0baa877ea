"""A text file that gives each image's path, and its label unless the path does."""

import os.path
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from jostle.data.columns import FILE_NAMES, Choice, listed, matching
from jostle.data.delimited import Row, Sheet
from jostle.data.label_text import read_labels
from jostle.data.pictures import SUFFIXES
from jostle.data.source import ImageSource, Labels
from jostle.errors import InputError


def file_column(sheet: Sheet, below: Sequence[Sequence[str]], choice: Choice) -> str | None:
    """The column of paths, if the rows `below` the header list images. Cells outweigh names."""
    columns, root = choice.kept(sheet.header, sheet.path), sheet.path.parent
    usual = matching(columns, [" ".join(FILE_NAMES)])
    on_disk, missing = [], []
    for place, name in enumerate(sheet.header):
        cells = [row[place] for row in below if place < len(row)] if name in columns else []
        images = list(filter(is_image, cells))
        if any(is_file(root, cell) for cell in (cells if name in usual else images)):
            on_disk.append(name)
        elif images:
            missing.append(name)
    # A column such as `id` or `name` may just as well stand beside features.
    found = on_disk or missing or (usual if len(columns) == 2 else [])
    if len(found := matching(found, FILE_NAMES) or found) > 1:
        raise InputError(
            f"In {sheet.path}, any of {listed(found)} could hold the images' paths. Leave out the "
            "others with --ignore-column."
        )
    return found[0] if found else None


def read_image_list(sheet: Sheet, file: str, choice: Choice) -> ImageSource:
    columns = [name for name in choice.kept(sheet.header, sheet.path) if name != file]
    label = choice.label(columns, sheet.path)
    records, files, comments = _entries(sheet, sheet.header.index(file))
    texts = [cells[sheet.header.index(label)] for _, cells in records]
    labels = read_labels(texts, lambda row: sheet.place(records[row][0]))
    labels = replace(labels, column=label if sheet.header_line else None)
    notices = [*sheet.about(comments), *choice.doubts(label, columns)]
    return ImageSource.of_files(sheet.path.parent, files, labels, notices)


def read_paths(path: Path, first: Row) -> ImageSource:
    """Each image is labelled by the folder that it lies in, as in RobustBench's list."""
    line, cells = first
    is_header = not is_image(cells[0]) and not is_file(path.parent, cells[0])
    sheet = Sheet(path, "\t", ["file"], line if is_header else 0)
    _, files, comments = _entries(sheet, 0)
    folders = [PurePosixPath(file).parent.name for file in files]
    if "" in folders or (len(set(folders)) == 1 and not re.fullmatch(r"n?\d+", folders[0])):
        raise InputError(
            f"{path} lists images without labels, and they do not lie in a folder for each class. "
            "Add a column of labels, under the header file,label."
        )
    labels = Labels.from_text(folders)
    return ImageSource.of_files(path.parent, files, labels, sheet.about(comments))


def is_image(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def is_file(root: Path, cell: str) -> bool:
    return _on_disk(root, cell) is not None


def _entries(sheet: Sheet, column: int) -> tuple[list[Row], list[str], list[int]]:
    root, records, files, comments = sheet.path.parent, [], [], list[int]()

    def is_data(cells: Sequence[str]) -> bool:
        commented_out = column > 0 and cells[0].startswith("# ")
        return not commented_out and is_file(root, cells[column])

    for line, cells in sheet.records(is_data, comments):
        if (file := _on_disk(root, cells[column])) is None:
            raise InputError(
                f"{sheet.place(line)} names {cells[column]!r}, but {root / cells[column]} is no "
                "file. Give paths from the folder that the list is in, or absolute ones."
            )
        records.append((line, cells))
        files.append(file)
    if not files:
        raise InputError(f"{sheet.path} lists no images. Add a line of file and label for each.")
    return records, files, comments


def _on_disk(root: Path, cell: str) -> str | None:
    """macOS stores an accent as a character of its own, where a keyboard types one for both."""
    file = cell.replace("\\", "/")
    spellings = (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file))
    # Unlike Path.is_file, this is only false for a name that is too long.
    return next((one for one in spellings if os.path.isfile(root / one)), None)  # noqa: PTH113
