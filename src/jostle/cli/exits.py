"""How a command ends: its last words and its exit code."""

import json
import signal
import sys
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
    INTERRUPTED = 130


def stop(code: Exit, message: str) -> NoReturn:
    print(f"jostle: {message}", file=sys.stderr)
    raise typer.Exit(int(code))


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


@contextmanager
def explaining_errors(advice: str = "") -> Iterator[None]:
    """Turn expected failures into a line and an exit code. `advice` says how to go on."""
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
    finally:
        signal.signal(signal.SIGTERM, previous)
