"""The IDX files of MNIST and of the sets that copy its format."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from jostle.data.source import ArraySource, Labels
from jostle.data.stored import OpenFile, StoredArray, unpacked
from jostle.errors import InputError

IMAGES = re.compile(r"images([-.])idx3-ubyte(\.gz)?$")
_UNSIGNED_BYTES = 8


def read_mnist(path: Path) -> ArraySource:
    name = IMAGES.sub(r"labels\1idx1-ubyte", path.name)
    candidates = [path.with_name(name), path.with_name(f"{name}.gz")]
    label_file = next((file for file in candidates if file.is_file()), None)
    if label_file is None:
        raise InputError(f"{path} needs its labels beside it, in {name} or {name}.gz.")
    labels = _read_idx(label_file, 1)
    return ArraySource(_read_idx(path, 3), Labels(labels[np.arange(labels.shape[0])]))


def _read_idx(path: Path, axes: int) -> StoredArray:
    """Two zero bytes, the type, the number of axes, their big-endian sizes, then the values."""
    source, start = OpenFile(path), 4 + 4 * axes
    file = gzip.GzipFile(fileobj=source.file) if path.suffix == ".gz" else source.file
    try:
        with source.stamp:
            magic, *shape = struct.unpack(f">4s{axes}I", file.read(start))
            size = math.prod(shape)
            if magic != bytes([0, 0, _UNSIGNED_BYTES, axes]) or size == 0:
                raise EOFError("it has another header")
            if file is not source.file:
                return StoredArray(unpacked(file, size), source.stamp, 0, tuple(shape), np.uint8)
            if path.stat().st_size < start + size:
                raise EOFError("it ends early")
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(
            f"{path} is truncated or is no IDX file ({error}). Download it again."
        ) from error
    return StoredArray(source, source.stamp, start, tuple(shape), np.uint8)
