"""Notice when a file changes after it was first looked at."""

import os
from pathlib import Path
from typing import IO

from jostle.errors import InputError


class Stamp:
    """A block under `with` fails if the file is, at its end, not as it was when stamped.

    A write moves a file's time before its bytes, so whatever such a block has read is the old
    content. Given the open `file`, it watches that, which outlives a new file of the same name.
    """

    __slots__ = ("__weakref__", "_file", "_first", "path")

    def __init__(self, path: Path | str, file: IO[bytes] | None = None) -> None:
        self.path, self._file = str(path), file
        self._first = self._now()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._now() != self._first:
            raise self.error()

    def error(self) -> InputError:
        return InputError(
            f"{self.path} changed while jostle was using it. Nothing was concluded from its new "
            "content. Restore it to go on, or start a new run once it stays as it is."
        )

    def _now(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._file.fileno() if self._file else self.path)  # noqa: PTH116
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns
