"""Arrays that stay on disk, so that they may be larger than memory."""

import io
import math
import os
import weakref
import zlib
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from jostle.data.scratch import ScratchFile
from jostle.data.source import Rows
from jostle.data.stamps import Stamp


def map_array(
    stream: Any, shape: tuple[int, ...], dtype: np.dtype[Any], order: Literal["C", "F"] = "C"
) -> Rows:
    """Map the values that come next in a plain file, or unpack those of a compressed stream."""
    if isinstance(stream, io.BufferedReader):
        return _Watched(np.memmap(stream, dtype, "r", stream.tell(), shape, order), stream)
    copy, left = ScratchFile(), math.prod(shape) * dtype.itemsize
    while left and (chunk := stream.read(min(left, 1 << 20))):
        copy.append(chunk)
        left -= len(chunk)
    stream.read(1)  # gzip tests its checksum only at the end
    return np.memmap(copy.file, dtype, "r", 0, shape, order)


class _Watched:
    """An array in a user's file. Reading it raises an error once the file has changed."""

    def __init__(self, array: NDArray[Any], file: io.BufferedReader) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, descriptor)
        self._stamp = Stamp(file.name, descriptor)
        # A file's time can stand still: under a writer's memory map, or when a copy restores it.
        self._checksums = np.zeros(len(array), np.uint32)

    def __getitem__(self, index: NDArray[np.int64]) -> NDArray[Any]:
        with self._stamp:
            rows = np.ascontiguousarray(self._array[index])
        before, now = self._checksums[index], [zlib.crc32(row) or 1 for row in rows]
        if ((before != 0) & (before != now)).any():
            raise self._stamp.error()
        self._checksums[index] = now
        return rows
