"""`jostle transfer`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

from jostle.cli import groups, options
from jostle.cli.crafting import CraftingFlags
from jostle.cli.exits import print_json
from jostle.errors import InputError

if TYPE_CHECKING:
    from jostle.loading import LoadedModel
    from jostle.report.tables import Table
    from jostle.transfer import Matrix, Rate


def transfer(
    source: Annotated[
        list[str],
        groups.model(
            help="A model to craft on, named as for evaluate, with =FILE for a checkpoint. "
            "Repeatable. The first decides how images are prepared."
        ),
    ],
    data: options.DataFlags,
    crafting: CraftingFlags,
    target: Annotated[
        list[str] | None, groups.model(help="A model to test on. Repeatable.")
    ] = None,
    ensemble: Annotated[bool, groups.attack(help="Craft on all sources at once.")] = False,
    eight_bit: options.EightBit = False,
    seed: options.Seed = 0,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Craft examples on some models, and count how often they fool others."""
    sources = list(dict.fromkeys(source))
    specs = list(dict.fromkeys([*source, *(target or ())]))
    if len(specs) < 2:
        raise InputError("A transfer needs two models. Add a --target or another --source.")

    from rich.console import Console

    from jostle.cli.sources import load
    from jostle.transfer import measure
    from jostle.transfer.loading import check_class_order, load_adapted

    def build() -> "list[LoadedModel]":
        models = {spec: load_adapted(spec) for spec in specs}
        if crafting.bounds != (0, 1) and any(one.prepare for one in models.values()):
            raise InputError("A hub model takes its inputs in [0, 1]. Leave out --bounds.")
        check_class_order({spec: one.class_names for spec, one in models.items()})
        return list(models.values())

    attack = crafting.build()
    with redirect_stdout(sys.stderr):  # what the user's code prints must not end up in the JSON
        loaded = load(build, data, crafting.bounds, device, batch_size)
        matrix = measure(
            dict(zip(specs, loaded.models, strict=True)),
            loaded.data,
            eps=crafting.eps,
            sources=[tuple(sources)] if ensemble else sources,
            attack=attack,
            norm=crafting.norm,
            bounds=crafting.bounds,
            eight_bit=eight_bit,
            seed=seed,
            batch_size=batch_size,
            progress=not quiet,
        )
    if json:
        used = {"step": crafting.step_size, "steps": attack.steps, "shape": loaded.data.shape}
        print_json(matrix.to_dict() | {"settings": vars(crafting) | used | {"seed": seed}})
    else:
        for table in _tables(matrix, len(loaded.data)):
            Console(highlight=False).print(table, "")


def _tables(matrix: "Matrix", count: int) -> Iterator["Table"]:
    """Number the models in a first table, since their names are too long for headings."""
    from jostle.report.tables import Flag, Table, Value

    white_box = Flag("*", "white-box", "The examples were crafted on this model.")

    def cell(rate: "Rate", crafted_on: bool) -> Value:
        if rate.value is None or rate.interval is None:
            return Value(0, text="none to count")
        interval = 100 * rate.interval[0], 100 * rate.interval[1]
        return Value(100 * rate.value, None, interval, ".1f", flags=(white_box,) * crafted_on)

    numbers = {name: str(number) for number, name in enumerate(matrix.correct, 1)}
    clean = [
        (numbers[name], name, Value(float(right.double().mean()), spec=".2%"))
        for name, right in matrix.correct.items()
    ]
    yield Table("", ["", "model", "clean"], clean)
    sources = matrix.sources.items()
    headings = [f"crafted on {' + '.join(map(numbers.__getitem__, names))}" for _, names in sources]
    for samples, rate in (
        (f"all {count:,} samples", matrix.success),
        ("the samples that the target gets right", matrix.success_on_correct),
    ):
        rows: list[list[str | Value]] = [
            [number, *(cell(rate(source, target), target in names) for source, names in sources)]
            for target, number in numbers.items()
        ]
        yield Table(f"Success over {samples}, in % [95 % interval]", ["tested on", *headings], rows)
