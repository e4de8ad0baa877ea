"""`jostle study`."""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from rich.console import Console
from typer import Argument

from jostle.cli import groups, options, values
from jostle.cli.exits import tell
from jostle.cli.outputs import data_files, model_files, refuse_overwriting
from jostle.errors import require_choice
from jostle.studies.options import read_options
from jostle.studies.registry import STUDIES

Text = str | None
Count = int | None
File = Path | None

_LOG_WIDTH = 200


def study(
    console: Console,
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
    eps: Annotated[float | None, groups.threat(help="The radius: 8/255."), values.number] = None,
    norm: Annotated[Text, groups.threat(help="Linf or L2, in the T-MIFPE studies.")] = None,
    bounds: Annotated[values.Range | None, groups.threat(help="Valid values."), values.pair] = None,
    steps: Annotated[
        list[int] | None, groups.attack(help="Steps per attack. In sweeps: 5,10,20."), values.counts
    ] = None,
    seeds: Annotated[Count, groups.attack(help="How many runs to average.")] = None,
    tune_data: Annotated[
        File, groups.data(help="Samples for the step search. By default held out from --data.")
    ] = None,
    tune_limit: Annotated[
        Count, groups.data(help="Search steps on at most this many samples: 1000.")
    ] = None,
    schedule: Annotated[
        Text, groups.attack(help="How T-MIFPE's step falls from 2 eps: cosine or linear.")
    ] = None,
    autoattack_limit: Annotated[
        Count,
        groups.attack(help="Run AutoAttack on this many of the samples only. 0 leaves it out."),
    ] = None,
    train_data: Annotated[File, groups.data(help="The samples to train on.")] = None,
    architecture: Annotated[
        Text, groups.training(help="The networks to train. By default cnn,resnet,wide_resnet.")
    ] = None,
    epochs: Annotated[Count, groups.training(help="How long to train. By default 30.")] = None,
    target: Annotated[
        list[str] | None, groups.model(help="A model to transfer to. Repeat it for several.")
    ] = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    given = {flag: value for flag, value in locals().items() if value is not None}
    del given["console"], given["name"], given["out"], given["quiet"]
    require_choice("The study", name, STUDIES)
    _run(console, name, given, out, quiet)


# \b keeps the list from being wrapped as one paragraph.
study.__doc__ = "Rerun an experiment of the RGD or T-MIFPE paper, on your own model.\n\n\b\n" + (
    "\n".join(f"{name:17}{definition.summary}" for name, definition in STUDIES.items())
)


def _inputs(given: dict[str, Any]) -> Iterator[Path | None]:
    yield from (given.get("checkpoint"), given.get("classes"))
    for flag in ("data", "tune_data", "train_data"):
        yield from data_files(given.get(flag))
    architectures = values.names(given.get("architecture", ""))
    yield from model_files(given.get("model"), *given.get("target", ()), *architectures)


def _run(console: Console, name: str, given: dict[str, Any], out: Path, quiet: bool) -> None:
    chosen = read_options(name, given)  # before the imports, which take seconds

    import torch

    from jostle.cli.sources import check_hub_flags, load_sources
    from jostle.data.loading import load_data
    from jostle.data.samples import Samples
    from jostle.models.classifier import Model
    from jostle.report.tables import terminal_text
    from jostle.results.notice import Notice
    from jostle.runs.progress import Progress
    from jostle.studies.cache import Cache
    from jostle.studies.outcome import replaceable_files, write_outcome
    from jostle.studies.study import Study
    from jostle.threat.arguments import read_bounds

    refuse_overwriting(replaceable_files(name, out), _inputs(given))
    bounds = read_bounds(chosen.bounds)
    check_hub_flags(chosen.model, chosen.mean, chosen.std, bounds)
    reading = {flag: value for flag, value in given.items() if flag in options.PREPARATION}

    def load(flag: str) -> tuple[Model, Samples, torch.device]:
        sources = {"model": chosen.model, "checkpoint": given.get("checkpoint")}
        sources |= {"data": given[flag], "data_options": reading}
        loaded = load_sources(sources, bounds, chosen.device, chosen.batch_size)
        refuse_overwriting(replaceable_files(name, out), loaded.files())
        for code, message in loaded.data.notices:
            Notice(message, code).warn()
        return loaded.model, loaded.data, loaded.device

    def load_alone(flag: str) -> Samples:
        return load_data(given[flag], bounds=bounds, **reading)

    run, cache = resolve_name(f"jostle.studies.{STUDIES[name].function}"), Cache(out)
    with cache.claimed(), Progress(not quiet) as progress:
        outcome = run(Study(chosen, cache, progress, load, load_alone))
        write_outcome(name, outcome, out)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    for note in outcome.notes:
        console.print(terminal_text(note, console))
    for table in outcome.tables.values():
        console.line()
        console.print(table)
    if not quiet:
        tell(f"Tables and figures: {out / name}.md")
