"""Keep data on disk, so that it may be larger than memory, and notice when a file changes."""

import io
import math
import os
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jostle.errors import InputError


class Stamp:
    """A file's size and time. A `with` block raises an error if they differ at its start or end.

    A write moves a file's time before its bytes, so whatever such a block has read is the old
    content. Given a `descriptor`, it watches the open file, which a new one may safely replace.
    """

    __slots__ = ("_descriptor", "_first", "path")

    def __init__(self, path: Path | str, descriptor: int | None = None) -> None:
        self.path, self._descriptor = str(path), descriptor
        self._first = self._now()

    def __enter__(self) -> None:
        if self._now() != self._first:
            raise self.error()

    def __exit__(self, *_: object) -> None:
        self.__enter__()

    def error(self) -> InputError:
        return InputError(
            f"{self.path} changed while jostle was using it. Nothing was concluded from its new "
            "content. Restore it to go on, or start a new run once it stays as it is."
        )

    def _now(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._descriptor or self.path)  # noqa: PTH116
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns


class WatchedArray:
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


Rows = NDArray[Any] | WatchedArray


def map_array(
    stream: Any, shape: tuple[int, ...], dtype: np.dtype[Any], order: Literal["C", "F"] = "C"
) -> Rows:
    """Map the values that come next in a plain file, or unpack those of a compressed stream."""
    if isinstance(stream, io.BufferedReader):
        return WatchedArray(np.memmap(stream, dtype, "r", stream.tell(), shape, order), stream)
    copy, left = _Scratch(), math.prod(shape) * dtype.itemsize
    while left and (chunk := stream.read(min(left, 1 << 20))):
        copy.append(chunk)
        left -= len(chunk)
    stream.read(1)  # gzip tests its checksum only at the end
    return np.memmap(copy.file, dtype, "r", 0, shape, order)


class RowCache:
    """Tensors of one shape and type in a temporary file, which are added in any order."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._scratch, self._offsets = _Scratch(), dict[int, int]()

    def missing(self, index: Tensor) -> list[int]:
        """List the rows that are not there, in rising order, as Parquet files are best read."""
        return sorted({position for position in index.tolist() if position not in self._offsets})

    def put(self, first: int, rows: Tensor) -> None:
        flat = rows.to("cpu", self.dtype).flatten().clone(memory_format=torch.contiguous_format)
        start, size = self._scratch.append(flat.view(torch.uint8).numpy()), flat.nbytes // len(rows)
        self._offsets.update((first + n, start + n * size) for n in range(len(rows)))

    def get(self, index: Tensor) -> Tensor:
        rows = torch.empty(len(index), math.prod(self.shape), dtype=self.dtype)
        for row, position in zip(rows.view(torch.uint8).numpy(), index.tolist(), strict=True):
            self._scratch.file.seek(self._offsets[position])
            self._scratch.file.readinto(row)
        return rows.view(len(index), *self.shape)


class _Scratch:
    """A file without a name, so that nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append(self, content: Any) -> int:
        """Write `content`, and return the offset at which it starts."""
        try:
            offset = self.file.seek(0, os.SEEK_END)
            self.file.write(content)
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot keep decoded inputs in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to another folder.",
            ) from error
        return offset
