"""How a command ends: its last words and its exit code."""

import json
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NoReturn

import typer

from jostle.errors import InputError


class Exit(IntEnum):
    CHECK_FAILED = 1
    BAD_INPUT = 2
    SYSTEM_ERROR = 3
    EXCEPTION = 4
    INTERRUPTED = 130


def stop(code: Exit, message: str) -> NoReturn:
    _complain(f"jostle: {message}")
    raise typer.Exit(int(code))


def _complain(text: str) -> None:
    """Messages quote names from the user's files, whose control codes a terminal would obey."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print("".join(shown), file=sys.stderr)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


@contextmanager
def explaining_errors(advice: str = "") -> Iterator[None]:
    """Turn failures into a line and an exit code. `advice` says how to go on."""
    # Job schedulers and torchrun end a process with SIGTERM: treat it as Ctrl-C, which saves.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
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
        _complain(traceback.format_exc())
        where = "The traceback above shows whether it came from your model's code or from jostle."
        stop(Exit.EXCEPTION, f"Stopped by {type(error).__name__}. {where} {advice}".strip())
    finally:
        signal.signal(signal.SIGTERM, previous)
