"""The command line. Commands import PyTorch only when they run, so that --help is quick."""

import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import jostle
from jostle.cli.command import as_command
from jostle.cli.compare import compare
from jostle.cli.demo import demo
from jostle.cli.evaluate import evaluate
from jostle.cli.study import study
from jostle.cli.train import train
from jostle.cli.transfer import transfer
from jostle.cli.verify import verify


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        """Drop the <bool> that Typer shows after a switch, as if it took a value."""
        for parameter in (parameters := super().get_params(ctx)):
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Group(TyperGroup, _Command):
    pass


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


_VERSION = typer.Option("--version", callback=_print_version, help="Print the version.")


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # such as cp1252, in a pipe on Windows
        sys.stdout.reconfigure(errors="backslashreplace")


for _function in (evaluate, verify, compare, train, transfer, study, demo):
    app.command(_function.__name__, cls=_Command, help=_function.__doc__)(as_command(_function))


def main() -> None:
    app(prog_name="jostle")
