"""Turn a function with typed parameters into a command.

A flag is a parameter, or a field of a dataclass that the function takes:

    eps: Annotated[float, groups.threat(help="The radius."), values.number] = 0.1

The last entry is optional. It names the function that reads the flag's text.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from jostle.cli.exits import explaining_errors
from jostle.cli.values import as_text, flag_name


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` for Typer, which knows neither dataclasses nor values of several forms."""
    flags: list[Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in signature(function).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flags += signature(parameter.annotation).parameters.values()
        else:
            flags.append(parameter)

    def command(**given: Any) -> None:
        with explaining_errors("Repeat the command to go on." if given.get("out") else ""):
            values = {flag.name: _read(flag, given[flag.name]) for flag in flags}
            grouped = {
                name: group(**{field.name: values.pop(field.name) for field in fields(group)})
                for name, group in groups.items()
            }
            function(**values, **grouped)

    vars(command)["__signature__"] = Signature([_for_typer(flag) for flag in flags])
    return command


def _read(flag: Parameter, given: object) -> object:
    match get_args(flag.annotation), given:
        case (_, _, reader), str():
            return reader(flag_name(flag.name), given)
    return given.expanduser() if isinstance(given, Path) else given


def _for_typer(flag: Parameter) -> Parameter:
    match get_args(flag.annotation):
        case _, option, _:
            default = flag.default if flag.default in (None, flag.empty) else as_text(flag.default)
            flag = flag.replace(annotation=Annotated[str | None, option], default=default)
        case kind, option if kind is bool:
            # A switch that is named gets no opposite, such as --no-json.
            heading = option.rich_help_panel
            switch = Option(flag_name(flag.name), help=option.help, rich_help_panel=heading)
            flag = flag.replace(annotation=Annotated[bool, switch])
    return flag.replace(kind=Parameter.KEYWORD_ONLY)
