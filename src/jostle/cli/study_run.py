"""The work of `jostle study`, once its flags are read."""

import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from jostle.cli.sources import check_hub_flags, load_sources
from jostle.data.loading import load_data
from jostle.data.samples import Samples
from jostle.runs.progress import Progress
from jostle.studies.cache import Cache
from jostle.studies.options import Options
from jostle.studies.outcome import Outcome, write_outcome
from jostle.studies.registry import find_study
from jostle.studies.study import Source, Study
from jostle.studies.tables import Cell, shown
from jostle.threat.arguments import read_bounds

_DATA_OPTIONS = ("layout", "size", "resize", "channels", "classes")
_LOG_WIDTH = 200


def run(name: str, options: Options, out: Path, quiet: bool) -> None:
    definition = find_study(name)
    options = options.fitted_to(name, definition.NEEDS, definition.TAKES)
    bounds = read_bounds(options.bounds or (0, 1))
    check_hub_flags(options.model or "", options.mean, options.std, bounds)
    reading = {key: value for key, value in options.given().items() if key in _DATA_OPTIONS}

    def load(model: str, checkpoint: Path | None, data: Path) -> Source:
        sources = {"model": model, "checkpoint": checkpoint, "data": data, "data_options": reading}
        loaded = load_sources(sources, bounds, options.device)
        return Source(loaded.model, loaded.data, loaded.device)

    def load_alone(data: Path) -> Samples:
        return load_data(data, bounds=bounds, **reading)

    cache = Cache(out)
    with cache.claimed(), redirect_stdout(sys.stderr), warnings.catch_warnings():
        # AutoAttack warns in Python's way, and a line of jostle's source would tell a user nothing.
        warnings.showwarning = lambda text, *_, **__: print(f"Warning: {text}", file=sys.stderr)
        with Progress(not quiet) as progress:
            outcome = definition.run(Study(options, cache, progress, load, load_alone))
        page = write_outcome(name, outcome, out)
    _print(outcome)
    if not quiet:
        print(f"Tables and figures: {page}", file=sys.stderr)


def _print(outcome: Outcome) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _LOG_WIDTH)

    def text(cell: Cell) -> Text:
        return Text(shown(cell).encode(console.encoding, "replace").decode(console.encoding))

    for note in outcome.notes:
        console.print(text(note))
    for table in outcome.tables.values():
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False)
        for column, numeric in zip(table.columns, table.numeric(), strict=True):
            grid.add_column(text(column), justify="right" if numeric else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(text, row))
        console.print("", text(table.title), grid, sep="\n")
