"""The command line. Commands import PyTorch only when they run, so that --help is quick."""

from typing import Annotated

import typer

import jostle
from jostle.cli.compare import compare
from jostle.cli.evaluate import evaluate
from jostle.cli.exits import explaining_errors
from jostle.cli.study import study
from jostle.cli.train import train
from jostle.cli.transfer import transfer
from jostle.cli.verify import verify

app = typer.Typer(
    help="Measure how robust a PyTorch classifier is against adversarial examples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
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
    pass


app.command()(evaluate)
app.command()(verify)
app.command()(compare)
app.command()(train)
app.command()(transfer)
app.command()(study)


@app.command()
def demo() -> None:
    """Train a small robust model on handwritten digits, and compare plain PGD with jostle."""
    with explaining_errors():
        from jostle.demo import run_demo

        run_demo()


def main() -> None:
    app(prog_name="jostle")
