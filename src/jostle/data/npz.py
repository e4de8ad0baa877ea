"""NumPy's .npz archives."""

import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from jostle.data.columns import INPUT_NAMES, LABEL_NAMES, find_column
from jostle.data.source import ArraySource, Labels
from jostle.data.stored import StoredArray, unpacked
from jostle.errors import InputError


def read_npz(path: Path) -> ArraySource:
    try:
        with zipfile.ZipFile(path) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            x_key = find_column(keys, INPUT_NAMES, "inputs", path)
            y_key = find_column(keys, LABEL_NAMES, "labels", path)
            if ("test" in x_key.lower()) != ("test" in y_key.lower()):
                raise InputError(f"In {path}, {x_key} and {y_key} are no pair. Call them x and y.")
            y = _array_in(archive, y_key, path)
            labels = y[np.arange(y.shape[0])]
            x = _array_in(archive, x_key, path)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is truncated or is no .npz archive ({error}). Download it again, or save it "
            "with numpy.savez(path, x=inputs, y=labels)."
        ) from error
    if labels.dtype.kind in "US":
        return ArraySource(x, Labels.from_text(labels.astype(str).ravel().tolist()))
    return ArraySource(x, Labels(labels))


def _array_in(archive: zipfile.ZipFile, key: str, path: Path) -> StoredArray:
    entry = archive.getinfo(f"{key}.npy")
    with archive.open(entry) as member:
        shape, fortran_order, dtype = _header(member)
        size = math.prod(shape) * dtype.itemsize
        if dtype.hasobject:
            raise InputError(
                f"{key} in {path} holds pickled Python objects, which jostle does not load. Save "
                "one array of numbers, e.g. numpy.stack(images)."
            )
        if not shape or size == 0:
            raise InputError(f"{key} in {path} has shape {shape}. It needs a row for each sample.")
        if member.tell() + size > entry.file_size:
            raise EOFError(f"{key} ends early")
        if entry.compress_type != zipfile.ZIP_STORED:
            return StoredArray(unpacked(member, size), 0, shape, dtype, fortran_order)
        return StoredArray(path, _start(entry, path) + member.tell(), shape, dtype, fortran_order)


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if npy.read_magic(member) == (1, 0):
        return npy.read_array_header_1_0(member)
    return npy.read_array_header_2_0(member)


def _start(entry: zipfile.ZipInfo, path: Path) -> int:
    """An entry's bytes follow a 30-byte header that ends in the lengths of two more fields."""
    with path.open("rb") as file:
        file.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
