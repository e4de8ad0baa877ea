"""Image files on disk, and a folder with a folder of them for each class."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jostle.data.disk import Stamp
from jostle.data.labels import Labels
from jostle.data.pictures import SUFFIXES
from jostle.data.source import Source, left_out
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


def is_image_file(root: Path, path: str) -> bool:
    return is_image(path) and on_disk(root, path) is not None


def file_reader(root: Path, files: Sequence[str]) -> Callable[[int], bytes]:
    """Make a function that reads the file at a position, unless it has changed since now."""
    stamps = [Stamp(root / file) for file in files]

    def read(position: int) -> bytes:
        with stamps[position]:
            return (root / files[position]).read_bytes()

    return read


def read_folders(root: Path) -> Source:
    entries = sorted(entry.name for entry in root.iterdir() if not _is_hidden(entry.name))
    classes = [name for name in entries if (root / name).is_dir()]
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
    loose = [
        name for name in entries if not (root / name).is_dir() and not _DOCUMENT.fullmatch(name)
    ]
    unread = [repr(file) for file in found if not is_image(file)] + [*map(repr, loose)]
    if not files or (lists and {"images", "imgs"} & {name.lower() for name in classes}):
        example = f", only files such as {unread[0]}" if unread and not files else ""
        raise InputError(
            f"{root} has no folder of images for each class{example}. {_RULE} Or give --data a CSV "
            f"file with the columns file and label.{hint}"
        )
    labels = Labels.from_text([file.partition("/")[0] for file in files])
    return Source(file_reader(root, files), labels, files, left_out("file", unread, _RULE))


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
        yield from (f"{folder}/{file}" for file in sorted(files) if not _is_hidden(file))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")
