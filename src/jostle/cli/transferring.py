"""The work of `jostle transfer`, once its flags are read."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from types import SimpleNamespace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jostle.cli.exits import print_json
from jostle.cli.train_attack import build_attack
from jostle.cli.transfer_models import load_together
from jostle.report.wording import percent, printable
from jostle.threat.arguments import read_bounds
from jostle.transfer import Matrix, Rate, measure

_DATA_OPTIONS = ("limit", "layout", "size", "resize", "channels", "classes")
_SETTINGS = ("eps", "norm", "attack", "step", "steps", "seed")


def run(flags: SimpleNamespace) -> None:
    attack, bounds = build_attack(flags.attack, flags.step, flags.steps), read_bounds(flags.bounds)
    options = {name: getattr(flags, name) for name in _DATA_OPTIONS}
    # Whatever the user's code prints must not end up in the JSON.
    with redirect_stdout(sys.stderr):
        models, data = load_together(flags.models, flags.data, options, bounds, flags.device)
        matrix = measure(
            models,
            data,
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
        print_json(matrix.to_dict() | {"settings": settings | {"shape": list(data.shape)}})
        return
    console = Console(highlight=False)
    console.print(_models(matrix))
    for title, rate in (
        (f"Success over all {len(data):,} samples", matrix.success),
        ("Success over the samples that the target gets right", matrix.success_on_correct),
    ):
        console.print(Text(f"\n{title}, in % (95 % interval)", "bold"))
        console.print(_rates(matrix, rate))
    console.print(Text("\n* White-box: the examples were crafted on this model.", "dim"))


def _models(matrix: Matrix) -> Table:
    table = _table("", "model", "clean")
    for number, (name, right) in enumerate(matrix.correct.items(), 1):
        table.add_row(str(number), Text(printable(name)), percent(float(right.double().mean())))
    return table


def _rates(matrix: Matrix, rate: Callable[[str, str], Rate]) -> Table:
    numbers = {name: str(number) for number, name in enumerate(matrix.correct, 1)}
    crafted_on = [" + ".join(numbers[name] for name in names) for names in matrix.sources.values()]
    table = _table("tested on", *(f"crafted on {names}" for names in crafted_on))
    for target, number in numbers.items():
        cells = [
            _cell(rate(source, target)) + (" *" if target in members else "")
            for source, members in matrix.sources.items()
        ]
        table.add_row(number, *cells)
    return table


def _cell(rate: Rate) -> str:
    if rate.value is None or rate.interval is None:
        return "none to count"
    low, high = rate.interval
    return f"{100 * rate.value:5.1f} ({100 * low:.1f} to {100 * high:.1f})"


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table
