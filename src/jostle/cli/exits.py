"""What a command prints, and the exit code with which it ends."""

import json
import logging
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import NoReturn

import typer
from rich.console import Console

from jostle.errors import InputError


class Exit(IntEnum):
    CHECK_FAILED = 1
    BAD_INPUT = 2
    SYSTEM_ERROR = 3
    EXCEPTION = 4
    INTERRUPTED = 130


def escaped(text: str) -> str:
    """Spell out the control codes in a user's names and paths, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def tell(text: str) -> None:
    """Print to standard error, which takes all but a command's result."""
    print(escaped(text), file=sys.stderr)


def stop(code: Exit, message: str) -> NoReturn:
    tell(f"jostle: {message}")
    raise typer.Exit(int(code))


def print_json(console: Console, content: Mapping[str, object]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False), file=console.file)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Leave out the line of source code, which would tell a user nothing."""
    tell("Warning" + re.sub(r"^(?:jostle( \(.*?\)): )?", r"\1: ", str(message)))


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escaped(record.getMessage()), ()
    return True


@contextmanager
def explaining_errors(advice: str) -> Iterator[None]:
    """Turn failures into a line and an exit code. `advice` says how to go on."""
    # Job schedulers and torchrun end a process with SIGTERM: treat it as Ctrl-C, which saves.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("jostle").addFilter(_escape_record)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("default", r"jostle \(")  # whatever the user's shell silences
            yield
    except InputError as error:
        stop(Exit.BAD_INPUT, str(error))
    except OSError as error:
        stop(Exit.SYSTEM_ERROR, f"{error}. {advice}".strip())
    except KeyboardInterrupt:
        stop(Exit.INTERRUPTED, f"Interrupted. {advice}".strip())
    except MemoryError:
        stop(Exit.SYSTEM_ERROR, f"The machine ran out of memory. {advice}".strip())
    except typer.Exit:
        raise
    except (Exception, SystemExit) as error:  # Python's own codes would read as a gate's verdict
        tell(traceback.format_exc())
        where = "The traceback above shows whether it came from your model's code or from jostle."
        stop(Exit.EXCEPTION, f"Stopped by {type(error).__name__}. {where} {advice}".strip())
    finally:
        signal.signal(signal.SIGTERM, previous)
