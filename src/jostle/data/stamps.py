"""Notice when a file changes after it was first looked at."""

import os
from pathlib import Path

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
