"""NumPy's .npz archives."""

import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from jostle.data.columns import INPUT_NAMES, Choice, find_column
from jostle.data.deflated import Deflated
from jostle.data.label_text import read_labels
from jostle.data.source import ArraySource, Labels, Rows
from jostle.data.stored import OpenFile, StoredArray, unpacked
from jostle.errors import InputError, require_within


def read_npz(path: Path, choice: Choice) -> ArraySource:
    source = OpenFile(path)
    try:
        with source.stamp, zipfile.ZipFile(source.file) as archive:
            keys = choice.kept([name.removesuffix(".npy") for name in archive.namelist()], path)
            x_key, y_key = find_column(keys, INPUT_NAMES, "inputs", path), choice.label(keys, path)
            if ("test" in x_key.lower()) != ("test" in y_key.lower()) and not choice.label_column:
                raise InputError(f"In {path}, {x_key} and {y_key} are no pair. Call them x and y.")
            return ArraySource(_inputs(archive, x_key, source), _labels(archive, y_key, path))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is truncated or is no .npz archive ({error}). Download it again, or save it "
            "with numpy.savez(path, x=inputs, y=labels)."
        ) from error


def _inputs(archive: zipfile.ZipFile, key: str, source: OpenFile) -> Rows:
    entry, where = archive.getinfo(f"{key}.npy"), f"{key} in {source.stamp.path}"
    with archive.open(entry) as member:
        cure = "Save one array of numbers, e.g. numpy.stack(images)."
        shape, fortran_order, dtype = _header(member, where, cure)
        require_within("values", math.prod(shape[1:]), f"The number of values in a row of {where}")
        offset, size = member.tell(), math.prod(shape) * dtype.itemsize
        if offset + size > entry.file_size:
            raise EOFError(f"{key} ends early")
        if fortran_order:  # a row is scattered over the whole file, so map a copy of our own
            copy = unpacked(member, size)
            return np.memmap(copy.file, dtype, "r", 0, shape, order="F")
        start, stamp = _start(entry, source), source.stamp
        if entry.compress_type == zipfile.ZIP_STORED:
            return StoredArray(source, stamp, start + offset, shape, dtype)
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            return StoredArray(Deflated(source, start, entry), stamp, offset, shape, dtype)
        return StoredArray(unpacked(member, size), stamp, 0, shape, dtype)


def _labels(archive: zipfile.ZipFile, key: str, path: Path) -> Labels:
    where, cure = f"{key} in {path}", "Save the labels with .astype(int), or .astype(str) if names."
    with archive.open(f"{key}.npy") as member:
        shape, _, dtype = _header(member, where, cure)
        if dtype.kind not in "biufUS":
            raise InputError(f"{where} is {dtype}, which makes no labels. {cure}")
        if math.prod(shape[1:]) > 1:
            raise InputError(
                f"{where} has shape {shape}, but must be one label per sample. If the labels are "
                "one-hot, save their argmax(1)."
            )
        member.seek(0)
        labels: NDArray[Any] = npy.read_array(member, allow_pickle=False).ravel()
    if dtype.kind not in "US":
        return Labels(labels.astype(np.float64) if dtype.kind == "f" else labels)
    try:
        texts = labels if dtype.kind == "U" else np.char.decode(labels, "utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{where} holds bytes that are not UTF-8. Decode them first.") from None
    return read_labels(texts.tolist(), lambda row: f"Row {row} of {where}")


def _header(
    member: IO[bytes], where: str, cure: str
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first = npy.read_magic(member) == (1, 0)
    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(member)
    if dtype.hasobject:
        raise InputError(
            f"{where} holds pickled Python objects, which jostle does not load. {cure}"
        )
    if not shape or math.prod(shape) * dtype.itemsize == 0:
        raise InputError(f"{where} has shape {shape}. It needs a row for each sample.")
    require_within("samples", shape[0], f"The number of rows of {where}")
    return shape, fortran_order, dtype


def _start(entry: zipfile.ZipInfo, source: OpenFile) -> int:
    """An entry's bytes follow a 30-byte header that ends in the lengths of two more fields."""
    lengths: tuple[int, int] = struct.unpack("<HH", source.read(entry.header_offset + 26, 4))
    return entry.header_offset + 30 + sum(lengths)
