"""The flags of `jostle transfer`."""

from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

from typer import Option

from jostle.cli import values
from jostle.cli.exits import explaining_errors
from jostle.cli.options import BatchSize, Device, EightBit, Json
from jostle.cli.train_attack import Rule, Step, Steps, read_step
from jostle.errors import InputError


def transfer(
    source: Annotated[
        list[str],
        Option(
            help="A model to craft on, named as for evaluate, with =FILE for a checkpoint. May be "
            "repeated. The first decides how images are prepared."
        ),
    ],
    data: Annotated[Path, Option(help="In any format that evaluate reads.")],
    eps: Annotated[str, Option(help="The radius, in the inputs' units, such as 8/255.")],
    target: Annotated[
        list[str] | None, Option(help="A further model to test on. May be repeated.")
    ] = None,
    ensemble: Annotated[
        bool, Option("--ensemble", help="Craft on all sources at once, not on each in turn.")
    ] = False,
    norm: Annotated[str, Option(help="Linf, L2 or L1.")] = "Linf",
    bounds: Annotated[str, Option(help="The range of valid input values.")] = "0,1",
    eight_bit: EightBit = False,
    attack: Rule = "pgd",
    step: Step = None,
    steps: Steps = 10,
    limit: Annotated[int | None, Option(help="Use a reproducible subset of this size.")] = None,
    layout: Annotated[str, Option(help="Of arrays: auto, channels-last or as-stored.")] = "auto",
    size: Annotated[int | None, Option(help="Scale and crop images to this side.")] = None,
    resize: Annotated[int | None, Option(help="Scale the shorter side to this first.")] = None,
    channels: Annotated[int | None, Option(help="Load images as grey (1) or RGB (3).")] = None,
    classes: Annotated[Path | None, Option(help="The models' class names, one a line.")] = None,
    seed: Annotated[int, Option(help="Decides the random starts.")] = 0,
    batch_size: BatchSize = None,
    device: Device = None,
    json: Json = False,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Craft examples on some models, and count how often they fool others."""
    flags = SimpleNamespace(**locals())
    with explaining_errors():
        flags.eps, flags.step = values.number("--eps", eps), read_step(attack, step)
        flags.bounds = values.numbers("--bounds", bounds)
        flags.source = list(dict.fromkeys(source))
        flags.models = list(dict.fromkeys([*source, *(target or ())]))
        if len(flags.models) < 2:
            raise InputError("A transfer needs two models. Add a --target or another --source.")
        from jostle.cli.transferring import run

        run(flags)
