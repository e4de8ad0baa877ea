"""A CSV file that gives each image's file and label."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from jostle.data.columns import FILE_NAMES, LABEL_NAMES, find_column, matching
from jostle.data.pictures import SUFFIXES
from jostle.data.source import ImageSource, Labels
from jostle.errors import InputError

_SEPARATORS = ",;\t| "
_LINES_SEARCHED = 50
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]\d+)?")
_NO_LABEL = {"n/a", "#n/a", "na", "nan", "null", "-", "?"}


def read_table(path: Path) -> ImageSource:
    try:
        entries = _entries(path)
        files, labels = [], []
        for line, file, label in entries:
            if not (path.parent / file).is_file():
                raise InputError(
                    f"Line {line} of {path} names {file!r}, but {path.parent / file} is no file. "
                    "Give paths from the CSV file's folder, or absolute ones."
                )
            if not label:
                raise InputError(f"Line {line} of {path} has no label. Add one or remove the line.")
            files.append(file)
            labels.append(_label(label, line, path))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from None
    if not files:
        raise InputError(f"{path} lists no images. Add a line of file and label for each.")
    _refuse_strays(set(labels), path)
    return ImageSource(
        lambda position: (path.parent / files[position]).open("rb"), files, Labels.from_text(labels)
    )


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    separator, start, header = _layout(path)
    if header is None:
        columns, width = (0, 1), 2
    else:
        columns = (
            header.index(find_column(header, FILE_NAMES, "files", path)),
            header.index(find_column(header, LABEL_NAMES, "labels", path)),
        )
        width = len(header)
    for line, cells in _rows(path, separator):
        if line < start or cells == header or cells[0].startswith("#"):
            continue
        if len(cells) > width:
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells where {width} are expected. Put "
                f"quotes around a cell that holds {separator!r}."
            )
        file, label = (cells[column] if column < len(cells) else "" for column in columns)
        yield line, file.replace("\\", "/"), label


def _layout(path: Path) -> tuple[str, int, list[str] | None]:
    """The separator, the line where the table starts, and its header if it has one."""
    tops = {sep: list(islice(_rows(path, sep), _LINES_SEARCHED)) for sep in _SEPARATORS}
    for separator, top in tops.items():
        for line, cells in top:
            if matching(cells, FILE_NAMES) and matching(cells, LABEL_NAMES):
                return separator, line, cells
    for separator, top in tops.items():
        if top and len(cells := top[0][1]) == 2 and cells[0].lower().endswith(SUFFIXES):
            return separator, 0, None
    raise InputError(
        f"{path} has no header that names its columns of files and labels in its first "
        f"{_LINES_SEARCHED} rows. Begin it with the line: file,label"
    )


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that hold anything, with their line numbers and without empty cells at the end."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells


def _label(text: str, line: int, path: Path) -> str:
    text = unicodedata.normalize("NFKC", text)
    if text.isdecimal() or not _NUMBER.fullmatch(text):
        return text
    # A column of floats is written as 3.0 or 3e+00, but 1.000 may be a thousand.
    number = float(text.replace(",", "."))
    if number >= 0 and number.is_integer() and not re.search(r"[.,]\d{3}$", text):
        return str(int(number))
    raise InputError(
        f"Line {line} of {path} has the label {text!r}. Write a class's name, or its index as a "
        "whole number from 0."
    )


def _refuse_strays(labels: set[str], path: Path) -> None:
    """A stray "n/a" or "Cat" would become a class, and shift the numbers of the others."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        word = label.casefold().rstrip(".\0")
        if len(label) > 1 and spellings.setdefault(word, label) != label:
            raise InputError(
                f"{path} has the labels {spellings[word]!r} and {label!r}. Spell each "
                "class in one way."
            )
    gaps = sorted(label for label in labels if label.lower() in _NO_LABEL)
    if gaps:
        raise InputError(f"{path} has {gaps[0]!r} for a label. Label or remove those lines.")
