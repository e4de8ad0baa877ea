"""Where the drop-in's progress and warnings go."""

import logging
import warnings
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from jostle.errors import InputError
from jostle.results.notice import Notice


class Logger:
    """Stands in for the original's `adversary.logger`, and for pyautoattack's `logging.Logger`."""

    def __init__(self, log_path: str | PathLike[str] | None) -> None:
        self.log_path = log_path

    def log(self, str_to_log: str) -> None:
        """Print a line, and append it to `log_path`."""
        print(str_to_log, flush=True)
        _append(self, str_to_log)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(logging.getLogger("auto-attack"), name)


@dataclass
class Log:
    """Sends progress to the logger if `verbose`, warnings to Python's, and both to the file."""

    verbose: bool
    logger: Any
    """A script may have put one of its own in place of the adversary's."""
    notices: list[Notice] = field(default_factory=list)

    def say(self, line: str) -> None:
        if isinstance(self.logger, logging.Logger):
            self.logger.debug("%s", line)
        elif self.verbose:
            self.logger.log(line)
        else:
            _append(self.logger, line)

    def warn(self, code: str, message: str, unreliable: bool = False) -> None:
        if (notice := Notice(message, code, unreliable)) not in self.notices:
            self.notices.append(notice)
            _append(self.logger, f"Warning: {message}")
            warnings.warn(f"AutoAttack ({code}): {message}", stacklevel=2)

    def doubt(self, code: str, message: str) -> None:
        """Warn that the figure may be far too high."""
        self.warn(code, message, unreliable=True)


def _append(logger: object, line: str) -> None:
    if (name := getattr(logger, "log_path", None)) is None:
        return
    try:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with Path(name).open("a", encoding="utf-8") as file:
            print(line, file=file)
    except OSError as error:
        raise InputError(f"log_path must name a file that can be written: {error}") from None
