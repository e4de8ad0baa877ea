"""The IDX files of MNIST and of the sets that copy its format."""

import gzip
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from jostle.data.disk import Rows, map_array
from jostle.data.labels import Labels
from jostle.data.source import Source
from jostle.errors import InputError

IMAGES = re.compile(r"images([-.])idx3-ubyte(\.gz)?$")
_UNSIGNED_BYTES = 8


def read_mnist(path: Path) -> Source:
    name = IMAGES.sub(r"labels\1idx1-ubyte", path.name)
    candidates = [path.with_name(name), path.with_name(f"{name}.gz")]
    label_file = next((file for file in candidates if file.is_file()), None)
    if label_file is None:
        raise InputError(f"{path} needs its labels beside it, in {name} or {name}.gz.")
    labels = _read_idx(label_file, 1)
    return Source(_read_idx(path, 3), Labels(labels[np.arange(labels.shape[0])]))


def _read_idx(path: Path, axes: int) -> Rows:
    """Read two zero bytes, the type, the number of axes, their big-endian sizes, and the values."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">4s{axes}I", file.read(4 + 4 * axes))
            if magic != bytes([0, 0, _UNSIGNED_BYTES, axes]) or 0 in shape:
                raise ValueError("it has another header")
            return map_array(file, tuple(shape), np.dtype(np.uint8))
    except (EOFError, ValueError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(
            f"{path} is truncated or is no IDX file ({error}). Download it again."
        ) from error
