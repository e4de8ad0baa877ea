"""A folder with a folder of images for each class."""

import os
from collections.abc import Iterator
from pathlib import Path

from jostle.data.pictures import SUFFIXES
from jostle.data.source import ImageSource, Labels
from jostle.errors import InputError

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_folders(root: Path) -> ImageSource:
    classes = sorted(entry.name for entry in root.iterdir() if entry.is_dir())
    classes = [name for name in classes if not _is_hidden(name)]
    splits = [name for name in classes if name.lower() in _SPLITS]
    if splits and (len(splits) == len(classes) or {s.lower() for s in splits} != {"train"}):
        raise InputError(
            f"{root} holds the splits {', '.join(splits)}. Name one, such as {root / splits[-1]}."
        )
    files = [file for name in classes for file in _images_under(root, name)]
    if not files:
        raise InputError(
            f"{root} has no folders of images. Put each class's images in a folder of its own, or "
            "give --data a CSV file with the columns file and label."
        )
    labels = Labels.from_text([file.partition("/")[0] for file in files])
    return ImageSource(lambda position: (root / files[position]).open("rb"), files, labels)


def _images_under(root: Path, name: str) -> Iterator[str]:
    """In the order of torchvision's ImageFolder."""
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
            if file.lower().endswith(SUFFIXES) and not _is_hidden(file):
                yield f"{folder}/{file}"


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")
