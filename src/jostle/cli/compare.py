"""`jostle compare`."""

from itertools import zip_longest
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument

import jostle
from jostle.cli.exits import print_json
from jostle.cli.groups import model, output
from jostle.cli.options import Json
from jostle.cli.outputs import refuse_overwriting, run_files
from jostle.errors import InputError

Files = list[Path] | None


def compare(
    console: Console,
    runs: Annotated[list[Path], Argument(help="Two or more run folders.")],
    name: Annotated[list[str] | None, model(help="Each run's model, in the runs' order.")] = None,
    table: Annotated[Files, output(help="Write the table: .md, .csv or .tex. Repeatable.")] = None,
    plot: Annotated[Files, output(help="Write the curves: .pdf, .svg or .png. Repeatable.")] = None,
    json: Json = False,
) -> None:
    """Set runs side by side: a table of models by threats, paired tests and the worst case."""
    if name and len(name) != len(runs):
        raise InputError(
            f"There are {len(runs)} runs but {len(name)} names. Give --name once for each run, "
            "and repeat it for runs of the same model."
        )
    from jostle.report import comparison, terminal
    from jostle.report.runs import Run

    files = dict.fromkeys(table or (), comparison.TABLE_SUFFIXES)
    files |= dict.fromkeys(plot or (), comparison.FIGURE_SUFFIXES)
    for path, suffixes in files.items():
        comparison.check_destination(path.expanduser(), suffixes)
    refuse_overwriting([*(table or ()), *(plot or ())], run_files(*runs))
    # Not by jostle.compare, whose dict of names would change the order of the runs.
    named = zip_longest(runs, name or ())
    compared = jostle.Comparison(tuple(Run(jostle.load_result(run), n) for run, n in named))
    if json:
        print_json(console, compared.to_dict())
    else:
        show = terminal.print_table if files else terminal.print_comparison
        show(compared, console)
    for path in files:
        compared.save(path)
