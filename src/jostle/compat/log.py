"""Where the drop-in's progress and warnings go."""

import warnings
from os import PathLike
from pathlib import Path

from jostle.errors import InputError
from jostle.results.notice import Notice

_FIGURE_IN_DOUBT = {
    "no-attacks",
    "random-model",
    "probabilities",
    "dynamic-model",
    "zero-gradients",
    "square-gain",
    "stale-threat",
    "training-mode",
}


class Log:
    """Progress is printed if `verbose`. Warnings are Python's. The file gets both."""

    def __init__(self, verbose: bool, path: str | PathLike[str] | None) -> None:
        self._verbose, self._path = verbose, path
        self.notices: list[Notice] = []

    def say(self, line: str) -> None:
        if self._verbose:
            print(line, flush=True)
        self._append(line)

    def warn(self, code: str, message: str) -> None:
        self.note(Notice(message, code, unreliable=code in _FIGURE_IN_DOUBT))

    def note(self, notice: Notice) -> None:
        if notice not in self.notices:
            self.notices.append(notice)
            self._append(f"Warning: {notice}")
            warnings.warn(f"AutoAttack ({notice.code}): {notice}", stacklevel=2)

    def _append(self, line: str) -> None:
        if self._path is None:
            return
        path = Path(self._path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as file:
                print(line, file=file)
        except OSError as error:
            raise InputError(f"log_path must name a file that can be written: {error}") from None
