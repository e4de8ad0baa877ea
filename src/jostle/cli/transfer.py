"""`jostle transfer`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jostle.cli import options
from jostle.cli.exits import explaining_errors, print_json
from jostle.errors import InputError

if TYPE_CHECKING:
    from jostle.loading import LoadedModel
    from jostle.transfer import Matrix, Rate

_SETTINGS = ("eps", "norm", "attack", "step", "steps", "seed")


def transfer(
    source: Annotated[
        list[str],
        Option(
            help="A model to craft on, named as for evaluate, with =FILE for a checkpoint. May be "
            "repeated. The first decides how images are prepared."
        ),
    ],
    data: Annotated[Path, Option(help="In any format that evaluate reads.")],
    eps: options.Eps,
    target: Annotated[
        list[str] | None, Option(help="A further model to test on. May be repeated.")
    ] = None,
    ensemble: Annotated[
        bool, Option("--ensemble", help="Craft on all sources at once, not on each in turn.")
    ] = False,
    norm: options.Norm = "Linf",
    bounds: options.Bounds = "0,1",
    eight_bit: options.EightBit = False,
    attack: options.Rule = "pgd",
    step: options.Step = None,
    steps: options.Steps = 10,
    limit: options.Limit = None,
    layout: options.Layout = "auto",
    size: options.Size = None,
    resize: options.Resize = None,
    channels: options.Channels = None,
    classes: options.Classes = None,
    label_column: options.LabelColumn = None,
    ignore_columns: options.IgnoreColumns = None,
    seed: Annotated[int, Option(help="Decides the random starts.")] = 0,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Craft examples on some models, and count how often they fool others."""
    flags = SimpleNamespace(**locals())
    with explaining_errors():
        options.read_numbers(flags)
        if doubt := options.doubt_step(flags):
            print(f"Warning ({doubt.code}): {doubt}", file=sys.stderr)
        flags.step = options.read_step(attack, step)
        flags.source = list(dict.fromkeys(source))
        flags.models = list(dict.fromkeys([*source, *(target or ())]))
        if len(flags.models) < 2:
            raise InputError("A transfer needs two models. Add a --target or another --source.")
        _run(flags)


def _run(flags: SimpleNamespace) -> None:
    from jostle.cli.sources import load_sources
    from jostle.threat.arguments import read_bounds
    from jostle.transfer import measure
    from jostle.transfer.loading import check_class_order, load_adapted

    attack = options.build_attack(flags.attack, flags.step, flags.steps)
    bounds = read_bounds(flags.bounds)
    reading = options.data_options(flags)

    def load_models() -> "Iterator[LoadedModel]":
        models = {spec: load_adapted(spec) for spec in flags.models}
        if bounds != (0, 1) and any(one.prepare for one in models.values()):
            raise InputError("A hub model takes its inputs in [0, 1]. Leave out --bounds.")
        check_class_order({spec: one.class_names for spec, one in models.items()})
        yield from models.values()

    # Whatever the user's code prints must not end up in the JSON.
    with redirect_stdout(sys.stderr):
        sources = {"data": flags.data, "data_options": reading}
        loaded = load_sources(sources, bounds, flags.device, flags.batch_size, load_models())
        matrix = measure(
            dict(zip(flags.models, loaded.models, strict=True)),
            loaded.data,
            eps=flags.eps,
            sources=[tuple(flags.source)] if flags.ensemble else flags.source,
            attack=attack,
            norm=flags.norm,
            bounds=bounds,
            eight_bit=flags.eight_bit,
            seed=flags.seed,
            batch_size=flags.batch_size,
            progress=not flags.quiet,
        )
    if flags.json:
        settings = {name: getattr(flags, name) for name in _SETTINGS}
        print_json(matrix.to_dict() | {"settings": settings | {"shape": list(loaded.data.shape)}})
    else:
        _print(matrix, len(loaded.data))


def _print(matrix: "Matrix", count: int) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from jostle.report.wording import percent, printable

    console = Console(highlight=False)

    def show(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        columns = (Column(heading, overflow="fold") for heading in headings)
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(table)

    numbers = {name: str(number) for number, name in enumerate(matrix.correct, 1)}
    clean = {name: percent(float(right.double().mean())) for name, right in matrix.correct.items()}
    show(["", "model", "clean"], ([numbers[name], name, clean[name]] for name in numbers))
    crafted_on = [" + ".join(numbers[name] for name in names) for names in matrix.sources.values()]
    for title, rate in (
        (f"Success over all {count:,} samples", matrix.success),
        ("Success over the samples that the target gets right", matrix.success_on_correct),
    ):
        console.print(Text(f"\n{title}, in % (95 % interval)", "bold"))
        rows = {target: [number] for target, number in numbers.items()}
        for source, members in matrix.sources.items():
            for target, row in rows.items():
                row.append(_cell(rate(source, target)) + (" *" if target in members else ""))
        show(["tested on", *(f"crafted on {names}" for names in crafted_on)], rows.values())
    console.print(Text("\n* White-box: the examples were crafted on this model.", "dim"))


def _cell(rate: "Rate") -> str:
    if rate.value is None or rate.interval is None:
        return "none to count"
    low, high = rate.interval
    return f"{100 * rate.value:5.1f} ({100 * low:.1f} to {100 * high:.1f})"
