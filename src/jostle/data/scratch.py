"""Temporary files that keep decoded inputs out of memory."""

import math
import tempfile
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor


class ScratchFile:
    """Nameless, so that nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append(self, content: Any) -> int:
        """Returns the offset at which `content` starts."""
        try:
            offset = self.file.seek(0, 2)
            self.file.write(content)
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot keep decoded inputs in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to another folder.",
            ) from error
        return offset

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)


class RowFile:
    """Tensors of one shape and type, each at its own offset."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.row_bytes = math.prod(shape) * dtype.itemsize
        self._scratch = ScratchFile()

    def append(self, rows: Tensor) -> int:
        """One row or several. Returns the offset of the first."""
        flat = rows.to("cpu", self.dtype).flatten().clone(memory_format=torch.contiguous_format)
        return self._scratch.append(flat.view(torch.uint8).numpy())

    def read(self, offsets: Any) -> Tensor:
        rows = torch.empty(len(offsets), *self.shape, dtype=self.dtype)
        flat = rows.view(len(offsets), math.prod(self.shape))
        for row, offset in zip(flat.view(torch.uint8).numpy(), offsets, strict=True):
            self._scratch.file.seek(offset)
            self._scratch.file.readinto(row)
        return rows


class RowCache(RowFile):
    """Room for `count` rows, which are filled in any order."""

    def __init__(self, count: int, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__(shape, dtype)
        self._offsets = np.full(count, -1)

    def missing(self, index: Tensor) -> list[int]:
        """In rising order, which suits sources that are read from front to back."""
        wanted = index.cpu().numpy()
        return np.unique(wanted[self._offsets[wanted] < 0]).tolist()

    def put(self, position: int, row: Tensor) -> None:
        self._offsets[position] = self.append(row)

    def get(self, index: Tensor) -> Tensor:
        return self.read(self._offsets[index.cpu().numpy()])
