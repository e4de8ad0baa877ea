"""Image files on disk, and a folder with a folder of them for each class."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jostle.data.pictures import SUFFIXES
from jostle.data.source import ImageSource, Labels, left_out
from jostle.errors import InputError

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")
_DOCUMENT = re.compile(r"(readme|licen[cs]e).*|.*\.(txt|md|csv|tsv|json|ya?ml|py)", re.IGNORECASE)
_RULE = (
    "An image must lie in its class's folder, and be a JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF or "
    "PNM file with such a suffix."
)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def on_disk(root: Path, path: str) -> str | None:
    """Spell a listed file as the disk does, if it exists. macOS stores accents separately."""
    file = path.replace("\\", "/")
    spellings = (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file))
    # Path.is_file would raise an error for a name that is too long.
    return next((one for one in spellings if os.path.isfile(root / one)), None)  # noqa: PTH113


def read_folders(root: Path) -> ImageSource:
    classes = sorted(entry.name for entry in root.iterdir() if entry.is_dir())
    classes = [name for name in classes if not _is_hidden(name)]
    splits = [name for name in classes if name.lower() in _SPLITS]
    lists = sorted(root.glob("[!.]*.[ct]sv"))
    hint = f" If {lists[0]} lists the images and their labels, name it in --data." if lists else ""
    if splits and (len(splits) == len(classes) or {s.lower() for s in splits} != {"train"}):
        raise InputError(
            f"{root} holds the splits {', '.join(splits)}. Name one, such as {root / splits[-1]}."
            f"{hint}"
        )
    found = [file for name in classes for file in _files_under(root, name)]
    files = [file for file in found if is_image(file)]
    unread = [file for file in found if not is_image(file)] + _loose_files(root)
    if not files:
        example = f", only files such as {unread[0]!r}" if unread else ""
        raise InputError(
            f"{root} has no folders of images{example}. {_RULE} Or give --data a CSV file with the "
            f"columns file and label.{hint}"
        )
    labels = Labels.from_text([file.partition("/")[0] for file in files])
    names = labels.names or ()
    unsorted = [name for name in names if len(names) == 1 or name.lower() in ("images", "imgs")]
    if hint and unsorted and not re.fullmatch(r"n?\d+", unsorted[0]):
        labels = replace(labels, doubt=f"The folder {unsorted[0]!r} looks like no class.{hint}")
    return ImageSource.of_files(root, files, labels, left_out("file", [*map(repr, unread)], _RULE))


def _loose_files(root: Path) -> list[str]:
    """List the files beside the class folders that may be samples."""
    names = sorted(entry.name for entry in root.iterdir() if not entry.is_dir())
    return [name for name in names if not _is_hidden(name) and not _DOCUMENT.fullmatch(name)]


def _files_under(root: Path, name: str) -> Iterator[str]:
    """Yield a class's files in the order of torchvision's ImageFolder."""
    found, seen = [], set()
    for folder, inner, files in os.walk(root / name, onerror=_refuse, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:  # a link to a folder above
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(child for child in inner if not _is_hidden(child))
        found.append((Path(folder).relative_to(root).as_posix(), files))
    for folder, files in sorted(found):
        for file in sorted(files):
            if not _is_hidden(file):
                yield f"{folder}/{file}"


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")
