"""Turn a function with typed parameters into a command.

The function first takes a `Console` for its result, since all else that is printed goes to standard
error. Each further parameter is a flag, or a dataclass whose fields are flags:

    eps: Annotated[float, groups.threat(help="The radius."), values.number] = 0.1

The last entry is optional. It names the function that reads the flag's text.
"""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from rich.console import Console

from jostle.cli.exits import explaining_errors
from jostle.cli.values import as_text, flag_name
from jostle.errors import InputError


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` for Typer, which knows neither dataclasses nor values of several forms."""
    _, *parameters = signature(function).parameters.values()

    def command(**given: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # such as cp1252, in a pipe on Windows
            sys.stdout.reconfigure(errors="backslashreplace")
        console = Console(file=sys.stdout, highlight=False)
        advice = "Repeat the command to go on." if given.get("out") else ""
        with explaining_errors(advice), redirect_stdout(sys.stderr):
            function(console, *(_read(parameter, given) for parameter in parameters))

    flags = [flag for parameter in parameters for flag in _fields(parameter) or [parameter]]
    vars(command)["__signature__"] = Signature([_for_typer(flag) for flag in flags])
    return command


def _fields(parameter: Parameter) -> list[Parameter]:
    kind = parameter.annotation
    is_group = isinstance(kind, type) and is_dataclass(kind)
    return list(signature(kind).parameters.values()) if is_group else []


def _read(parameter: Parameter, given: dict[str, Any]) -> object:
    if fields := _fields(parameter):
        return parameter.annotation(*(_read(field, given) for field in fields))
    match get_args(parameter.annotation), given[parameter.name]:
        case (_, _, reader), str(text):
            try:
                return reader(text)
            except (ValueError, ZeroDivisionError):
                flag = flag_name(parameter.name)
                raise InputError(f"{flag} cannot be {text!r}. {reader.__doc__}") from None
        case _, Path() as path:
            return path.expanduser()
    return given[parameter.name]


def _for_typer(flag: Parameter) -> Parameter:
    """Declare a flag that has a reader as text."""
    match get_args(flag.annotation):
        case _, option, _:
            default = flag.default if flag.default in (None, flag.empty) else as_text(flag.default)
            flag = flag.replace(annotation=Annotated[str | None, option], default=default)
    return flag.replace(kind=Parameter.KEYWORD_ONLY)
