"""`jostle compare`."""

from itertools import zip_longest
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jostle.cli.exits import explaining_errors, print_json
from jostle.cli.options import Json
from jostle.errors import InputError


def compare(
    runs: Annotated[list[Path], Argument(help="Two or more run folders.")],
    json: Json = False,
    name: Annotated[
        list[str] | None,
        Option(help="What to call a run's model. Give it once for each run, in their order."),
    ] = None,
    table: Annotated[
        list[Path] | None,
        Option(help="Write the table of models by threats: .md, .csv or .tex. May be repeated."),
    ] = None,
    plot: Annotated[
        list[Path] | None,
        Option(help="Write accuracy against radius: .pdf, .svg or .png. May be repeated."),
    ] = None,
) -> None:
    """Set runs side by side: a table of models by threats, paired tests and the worst case."""
    with explaining_errors():
        if name and len(name) != len(runs):
            raise InputError(
                f"There are {len(runs)} runs but {len(name)} names. Give --name once for each "
                "run, and repeat it for runs of the same model."
            )
        from rich.console import Console

        from jostle.evaluation.result import load_result
        from jostle.report import comparison, terminal
        from jostle.report.runs import Run

        files = dict.fromkeys(table or (), comparison.TABLE_SUFFIXES)
        files |= dict.fromkeys(plot or (), comparison.FIGURE_SUFFIXES)
        for path, suffixes in files.items():
            comparison.check_destination(path.expanduser(), suffixes)
        named = zip_longest(runs, name or ())
        compared = comparison.Comparison(tuple(Run(load_result(run), n) for run, n in named))
        console = Console(highlight=False)
        if json:
            print_json(compared.to_dict())
        elif files:
            terminal.print_table(compared, console)
        else:
            terminal.print_comparison(compared, console)
        for path in files:
            compared.save(path)
