"""The command line. Commands import PyTorch only when they run, so that --help is quick."""

import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import jostle
from jostle.cli.compare import compare
from jostle.cli.demo import demo
from jostle.cli.evaluate import evaluate
from jostle.cli.study import study
from jostle.cli.train import train
from jostle.cli.transfer import transfer
from jostle.cli.verify import verify


def _bare_switches(parameters: list[Any]) -> list[Any]:
    """Typer would show <bool> after them, as if they took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_switches(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_switches(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    help="Measure how robust a PyTorch classifier is against adversarial examples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jostle {jostle.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # such as cp1252, in a pipe on Windows
        sys.stdout.reconfigure(errors="backslashreplace")


for _command in (evaluate, verify, compare, train, transfer, study, demo):
    app.command(cls=_Command)(_command)


def main() -> None:
    app(prog_name="jostle")
