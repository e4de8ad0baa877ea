"""NumPy's .npz archives."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from jostle.data.columns import INPUT_NAMES, Choice, find_column
from jostle.data.disk import Rows, map_array
from jostle.data.labels import LabelColumn
from jostle.data.source import Source
from jostle.errors import InputError, require_within


def read_npz(path: Path, choice: Choice) -> Source:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            kept = choice.kept(keys)
            x_key = find_column([keys[key] for key in kept], INPUT_NAMES, "inputs", path)
            y_key = keys[choice.label(keys, kept, path)]
            if ("test" in x_key.lower()) != ("test" in y_key.lower()) and not choice.label_column:
                raise InputError(f"In {path}, {x_key} and {y_key} are no pair. Call them x and y.")
            labels = _labels(archive, y_key)
            return Source(_inputs(archive, x_key, file), labels)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, truncated or no .npz archive ({error}). Download it again, or "
            "save it with numpy.savez(path, x=inputs, y=labels)."
        ) from error


def _inputs(archive: zipfile.ZipFile, key: str, file: IO[bytes]) -> Rows:
    entry, where = archive.getinfo(f"{key}.npy"), f"{key} in {archive.filename}"
    with archive.open(entry) as member:
        # Opening an entry leaves `file` at its first byte, so an uncompressed one needs no copy.
        stream = file if entry.compress_type == zipfile.ZIP_STORED else member
        end = stream.tell() + entry.file_size
        cure = "Save one array of numbers, e.g. numpy.stack(images)."
        shape, fortran_order, dtype = _header(stream, where, cure)
        if stream.tell() + math.prod(shape) * dtype.itemsize > end:
            raise EOFError(f"{key} ends early")
        return map_array(stream, shape, dtype, "F" if fortran_order else "C")


def _labels(archive: zipfile.ZipFile, key: str) -> LabelColumn:
    where = f"{key} in {archive.filename}"
    with archive.open(f"{key}.npy") as member:
        _header(member, where, "Save the labels with .astype(int), or .astype(str) if names.")
        member.seek(0)
        values = npy.read_array(member, allow_pickle=False)
    try:
        values = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
    except UnicodeDecodeError:
        raise InputError(f"{where} holds bytes that are not UTF-8. Decode them first.") from None
    return LabelColumn(values, lambda row: f"Row {row} of {where}")


def _header(
    stream: IO[bytes], where: str, cure: str
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read and check an array's shape, whether it is in Fortran order, and its type."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    if dtype.kind not in "biufUS":
        content = "pickled Python objects" if dtype.hasobject else f"values of type {dtype}"
        raise InputError(f"{where} holds {content}, which jostle does not load. {cure}")
    if not shape or math.prod(shape) * dtype.itemsize == 0:
        raise InputError(f"{where} has shape {shape}. It needs a row for each sample.")
    require_within("samples", shape[0], f"The number of rows of {where}")
    require_within("values", math.prod(shape[1:]), f"The number of values in a row of {where}")
    return shape, fortran_order, dtype
