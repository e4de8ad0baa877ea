"""Where the drop-in's progress and warnings go."""

import logging
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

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


_PYAUTOATTACK = logging.getLogger("auto-attack")


class Logger:
    """Stands in for the original's `adversary.logger`, and for pyautoattack's `logging.Logger`."""

    def __init__(self, log_path: str | PathLike[str] | None) -> None:
        self.log_path = log_path

    def log(self, str_to_log: str) -> None:
        """Print a line, and append it to `log_path`."""
        print(str_to_log, flush=True)
        _append(self.log_path, str_to_log)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(_PYAUTOATTACK, name)


class Log:
    """Sends progress to the logger if `verbose`, warnings to Python's, and both to the file.

    A script may have put a logger of its own in place of the adversary's.
    """

    def __init__(self, verbose: bool, logger: Any) -> None:
        self._verbose, self._logger = verbose, logger
        self._path = getattr(logger, "log_path", None)
        self.notices: list[Notice] = []

    def say(self, line: str) -> None:
        if isinstance(self._logger, logging.Logger):
            self._logger.debug("%s", line)
        elif self._verbose:
            self._logger.log(line)
        else:
            _append(self._path, line)
        if isinstance(self._logger, Logger):
            _PYAUTOATTACK.debug("%s", line)

    def say_run(self, verbose: bool, attack: str, index: int, standing: Tensor) -> None:
        """Print the progress after one run, for an attack whose own `verbose` is set."""
        if verbose:
            print(f"{attack}, run {index + 1} - robust accuracy: {standing.float().mean():.2%}")

    def warn(self, code: str, message: str) -> None:
        self.note(Notice(message, code, unreliable=code in _FIGURE_IN_DOUBT))

    def note(self, notice: Notice) -> None:
        if notice not in self.notices:
            self.notices.append(notice)
            _append(self._path, f"Warning: {notice}")
            warnings.warn(f"AutoAttack ({notice.code}): {notice}", stacklevel=2)


def _append(file_name: str | PathLike[str] | None, line: str) -> None:
    if file_name is None:
        return
    path = Path(file_name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            print(line, file=file)
    except OSError as error:
        raise InputError(f"log_path must name a file that can be written: {error}") from None
