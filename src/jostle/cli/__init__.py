"""The command line. Commands import PyTorch only when they run, so that --help is quick."""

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
        """Show a switch alone, without Typer's <bool> after it and an opposite like --no-json."""
        for parameter in (parameters := super().get_params(ctx)):
            if getattr(parameter, "is_flag", False):
                parameter.metavar, parameter.secondary_opts = "", []
        return parameters


class _Group(TyperGroup, _Command):
    pass


app = typer.Typer(
    cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for _function in (evaluate, verify, compare, train, transfer, study, demo):
    app.command(_function.__name__, cls=_Command, help=_function.__doc__)(as_command(_function))


@app.callback(invoke_without_command=True)
def _jostle(version: Annotated[bool, typer.Option(help="Print the version.")] = False) -> None:
    """Measure how robust a PyTorch classifier is against adversarial examples."""
    if version:
        print(f"jostle {jostle.__version__}")
        raise typer.Exit


def main() -> None:
    app(prog_name="jostle")
