"""`jostle transfer`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from rich.console import Console

from jostle.cli import groups, options
from jostle.cli.crafting import CraftingFlags
from jostle.cli.exits import print_json
from jostle.errors import InputError

if TYPE_CHECKING:
    from jostle.transfer import Matrix, Rate


def transfer(
    console: Console,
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

    from jostle.cli.sources import check_hub_flags, load, moved, take_device, usual_place
    from jostle.models.black_box import as_module
    from jostle.transfer import measure
    from jostle.transfer.adapted import check_class_order, load_adapted

    for spec in specs:
        check_hub_flags(spec, None, None, crafting.bounds)
    attack, place = crafting.build(), take_device(device)
    given = {spec: load_adapted(spec) for spec in specs}
    check_class_order({spec: one.class_names for spec, one in given.items()})
    first = given[specs[0]]
    named = next((one for one in given.values() if one.class_names), first)
    first = replace(first, class_names=named.class_names, synsets=named.synsets)
    samples = load(first, data, crafting.bounds, usual_place(first.model, place), batch_size).data
    matrix = measure(
        {spec: moved(as_module(one.model), place) for spec, one in given.items()},
        samples,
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
        used = {"step": crafting.step_size, "steps": attack.steps, "shape": samples.shape}
        print_json(console, matrix.to_dict() | {"settings": vars(crafting) | used | {"seed": seed}})
    else:
        _print_tables(console, matrix)


def _print_tables(console: Console, matrix: "Matrix") -> None:
    from jostle.report.tables import Table, Value

    def cell(rate: "Rate") -> Value:
        if rate.value is None or rate.interval is None:
            return Value(0, text="none to count")
        lower, upper = rate.interval
        return Value(100 * rate.value, interval=(100 * lower, 100 * upper), spec=".1f")

    columns = ["tested on", "clean", "success", "success on correct"]
    for source, members in matrix.sources.items():
        rows = [
            (
                f"{target} (source)" if target in members else target,
                Value(100 * float(right.double().mean())),
                cell(matrix.success(source, target)),
                cell(matrix.success_on_correct(source, target)),
            )
            for target, right in matrix.correct.items()
        ]
        console.print(Table(f"Crafted on {source}, in % [95 % interval]", columns, rows), "")
