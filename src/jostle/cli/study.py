"""`jostle study`."""

import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from jostle.cli import groups, options
from jostle.cli.exits import explaining_errors
from jostle.errors import InputError, require_choice
from jostle.studies.options import Options
from jostle.studies.registry import SUMMARIES, find_study

if TYPE_CHECKING:
    from jostle.studies.outcome import Outcome

Text = str | None
Count = int | None
File = Path | None

_LOG_WIDTH = 200


def study(
    name: Annotated[str, Argument(help="One of the studies above.")],
    out: Annotated[
        Path, groups.output(help="A folder for tables and figures. A rerun goes on from it.")
    ],
    model: Annotated[Text, groups.model(help="The model, named as for jostle evaluate.")] = None,
    checkpoint: options.Checkpoint = None,
    mean: options.Mean = None,
    std: options.Std = None,
    data: Annotated[File, groups.data(help="The test samples, as for jostle evaluate.")] = None,
    limit: Annotated[Count, groups.data(help="Test on a reproducible subset of this size.")] = None,
    layout: options.Layout = None,
    size: options.Size = None,
    resize: options.Resize = None,
    channels: options.Channels = None,
    classes: options.Classes = None,
    eps: Annotated[
        Text, groups.threat(help="The radius, in the inputs' units, such as 8/255.")
    ] = None,
    norm: Annotated[Text, groups.threat(help="Linf or L2, in the T-MIFPE studies.")] = None,
    bounds: Annotated[Text, groups.threat(help="The range of valid input values: 0,1.")] = None,
    steps: Annotated[
        Text, groups.attack(help="Steps per attack. In sweeps, a list: 5,10,20.")
    ] = None,
    seeds: Annotated[Count, groups.attack(help="How many runs to average.")] = None,
    tune_data: Annotated[
        File, groups.data(help="Samples for the step search. By default held out from --data.")
    ] = None,
    tune_limit: Annotated[
        Count, groups.data(help="Search steps on at most this many samples.")
    ] = None,
    schedule: Annotated[
        Text, groups.attack(help="cosine or linear, in the T-MIFPE studies.")
    ] = None,
    autoattack_limit: Annotated[
        Count,
        groups.attack(help="Run AutoAttack on this many of the samples only. 0 leaves it out."),
    ] = None,
    train_data: Annotated[File, groups.data(help="The samples to train on.")] = None,
    architecture: Annotated[Text, groups.training(help="The network to train.")] = None,
    epochs: Annotated[Count, groups.training(help="How long to train.")] = None,
    target: Annotated[
        list[str] | None, groups.model(help="A model to transfer to. Repeat it for several.")
    ] = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    flags = SimpleNamespace(**locals())
    del flags.name, flags.out, flags.quiet
    with explaining_errors("Repeat the command to go on."):
        require_choice("The study", name, SUMMARIES)
        options.read_numbers(flags)
        flags.steps = None if steps is None else _counts("--steps", steps)
        flags.target = target or None
        _run(name, Options(**vars(flags)), out.expanduser(), quiet)


# \b keeps the list from being wrapped as one paragraph.
study.__doc__ = "Rerun an experiment of the RGD or T-MIFPE paper, on your own model.\n\n\b\n" + (
    "\n".join(f"{name:17}{summary}" for name, summary in SUMMARIES.items())
)


def _counts(flag: str, text: str) -> list[int]:
    try:
        return sorted({int(part) for part in text.split(",")})
    except ValueError:
        raise InputError(f"{flag} takes whole numbers such as 7 or 5,10, not {text!r}.") from None


def _run(name: str, chosen: Options, out: Path, quiet: bool) -> None:
    from jostle.cli.sources import check_hub_flags, load_sources
    from jostle.data.loading import load_data
    from jostle.data.samples import Samples
    from jostle.results.notice import Notice
    from jostle.runs.progress import Progress
    from jostle.studies.cache import Cache
    from jostle.studies.outcome import write_outcome
    from jostle.studies.study import Source, Study
    from jostle.threat.arguments import read_bounds

    definition = find_study(name)
    chosen = chosen.fitted_to(name, definition.NEEDS, definition.TAKES)
    bounds = read_bounds(chosen.bounds or (0, 1))
    check_hub_flags(chosen.model or "", chosen.mean, chosen.std, bounds)
    reading = {key: value for key, value in chosen.given().items() if key in options.PREPARATION}

    def load(model: str, checkpoint: Path | None, data: Path) -> Source:
        sources = {"model": model, "checkpoint": checkpoint, "data": data, "data_options": reading}
        loaded = load_sources(sources, bounds, chosen.device, chosen.batch_size)
        for code, message in loaded.data.notices:
            Notice(message, code).warn()
        return Source(loaded.model, loaded.data, loaded.device)

    def load_alone(data: Path) -> Samples:
        return load_data(data, bounds=bounds, **reading)

    cache = Cache(out)
    with cache.claimed(), redirect_stdout(sys.stderr), warnings.catch_warnings():
        # AutoAttack warns in Python's way, and a line of jostle's source would tell a user nothing.
        warnings.showwarning = lambda text, *_, **__: print(f"Warning: {text}", file=sys.stderr)
        with Progress(not quiet) as progress:
            outcome = definition.run(Study(chosen, cache, progress, load, load_alone))
        page = write_outcome(name, outcome, out)
    _print(outcome)
    if not quiet:
        print(f"Tables and figures: {page}", file=sys.stderr)


def _print(outcome: "Outcome") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from jostle.studies.tables import Cell, shown

    console = Console(highlight=False, width=None if sys.stdout.isatty() else _LOG_WIDTH)

    def text(cell: Cell) -> Text:
        return Text(shown(cell).encode(console.encoding, "replace").decode(console.encoding))

    for note in outcome.notes:
        console.print(text(note))
    for table in outcome.tables.values():
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for column, numeric in zip(table.columns, table.numeric(), strict=True):
            grid.add_column(text(column), justify="right" if numeric else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(text, row))
        console.print("", text(table.title), grid, sep="\n")
