"""Arrays that stay in their file, and are read a few rows at a time."""

import math
import weakref
from gzip import GzipFile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from jostle.data.scratch import ScratchFile
from jostle.errors import InputError


class StoredArray:
    def __init__(
        self,
        file: Path | ScratchFile,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        fortran_order: bool = False,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._owner, self._offset, self._fortran_order = file, offset, fortran_order
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._file: Any = file.open("rb") if isinstance(file, Path) else file.file
        weakref.finalize(self, self._file.close)

    def __getitem__(self, index: NDArray[np.int64]) -> NDArray[Any]:
        if self._fortran_order:  # a row is scattered over the whole file
            whole = np.memmap(self._file, self.dtype, "r", self._offset, self.shape, order="F")
            return np.ascontiguousarray(whole[index])
        rows = np.empty((len(index), self._row_bytes), np.uint8)
        for row, position in zip(rows, index.tolist(), strict=True):
            self._file.seek(self._offset + range(self.shape[0])[position] * self._row_bytes)
            if self._file.readinto(row) != self._row_bytes:
                raise InputError(f"{self._owner} was cut short while in use. Restore it.")
        return rows.view(self.dtype).reshape(len(index), *self.shape[1:])


def unpacked(stream: IO[bytes] | GzipFile, size: int) -> ScratchFile:
    """The next `size` bytes of a compressed stream, in a file that allows seeks."""
    scratch = ScratchFile()
    while size > 0:
        chunk = stream.read(min(size, 1 << 20))
        if not chunk:
            raise EOFError("it ends early")
        scratch.append(chunk)
        size -= len(chunk)
    return scratch
