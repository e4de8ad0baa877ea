"""Arrays that stay in their file, and are read a few rows at a time."""

import math
import weakref
import zlib
from gzip import GzipFile
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from jostle.data.scratch import ScratchFile
from jostle.data.stamps import Stamp


class Content(Protocol):
    def read(self, offset: int, size: int) -> bytes: ...


class OpenFile:
    """A user's file, which may change at any time."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("rb")
        self.stamp = Stamp(path, self.file)
        weakref.finalize(self.stamp, self.file.close)

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)


class StoredArray:
    """`stamp` is that of the file from which `content` comes."""

    def __init__(
        self, content: Content, stamp: Stamp, offset: int, shape: tuple[int, ...], dtype: Any
    ) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._content, self._stamp, self._offset = content, stamp, offset
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        # A file's time can stand still: under a memory map, or when a copy restores it.
        self._checksums = np.zeros(shape[0], np.uint32)

    def __getitem__(self, index: NDArray[np.int64]) -> NDArray[Any]:
        size, positions = self._row_bytes, range(self.shape[0])
        with self._stamp:
            rows = [self._content.read(self._offset + positions[i] * size, size) for i in index]
        before, now = self._checksums[index], np.array([zlib.crc32(row) or 1 for row in rows])
        if ((before != 0) & (before != now)).any():
            raise self._stamp.error()
        self._checksums[index] = now
        flat = np.frombuffer(bytearray().join(rows), self.dtype)
        return flat.reshape(len(index), *self.shape[1:])


def unpacked(stream: IO[bytes] | GzipFile, size: int) -> ScratchFile:
    """The next `size` bytes of a stream, in a file of our own that allows seeks."""
    scratch = ScratchFile()
    while size > 0:
        chunk = stream.read(min(size, 1 << 20))
        if not chunk:
            raise EOFError("it ends early")
        scratch.append(chunk)
        size -= len(chunk)
    return scratch
