"""The flags of `jostle train`."""

from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

from typer import Option

from jostle.cli import values
from jostle.cli.exits import explaining_errors
from jostle.cli.options import Device, Json
from jostle.cli.train_attack import Rule, Step, Steps, read_step

Text = str | None


def train(
    model: Annotated[
        str,
        Option(
            help="As for evaluate. For 10 classes of RGB images there are jostle.training:cnn, "
            ":resnet, :wide_resnet and :small_cnn."
        ),
    ],
    data: Annotated[Path, Option(help="The training set, in any format that evaluate reads.")],
    eps: Annotated[str, Option(help="The radius, in the inputs' units, such as 8/255.")],
    out: Annotated[Path, Option(help="A folder for the checkpoints. A rerun goes on from it.")],
    norm: Annotated[str, Option(help="Linf, L2 or L1.")] = "Linf",
    bounds: Annotated[str, Option(help="The range of valid input values.")] = "0,1",
    attack: Rule = "pgd",
    step: Step = None,
    steps: Steps = 10,
    epochs: Annotated[int, Option(help="Passes over the data.")] = 30,
    batch_size: Annotated[int, Option(help="Over all ranks together.")] = 128,
    lr: Annotated[float, Option(help="The peak learning rate.")] = 0.1,
    weight_decay: Annotated[float, Option(help="SGD's weight decay.")] = 5e-4,
    augment: Annotated[
        Text, Option(help="crop-flip, crop or none. By default for RGB, grey and other inputs.")
    ] = None,
    held_out: Annotated[
        int | None, Option(help="Samples that select the epoch. By default a tenth, up to 1000.")
    ] = None,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Train in mixed precision.")] = False,
    checkpoint: Annotated[Path | None, Option(help="Weights to start from.")] = None,
    mean: Annotated[Text, Option(help="Subtracted before the model, per channel: a,b,c.")] = None,
    std: Annotated[Text, Option(help="Divided by before the model, per channel: a,b,c.")] = None,
    limit: Annotated[int | None, Option(help="Use a reproducible subset of this size.")] = None,
    layout: Annotated[str, Option(help="Of arrays: auto, channels-last or as-stored.")] = "auto",
    size: Annotated[int | None, Option(help="Scale and crop images to this side.")] = None,
    resize: Annotated[int | None, Option(help="Scale the shorter side to this first.")] = None,
    channels: Annotated[int | None, Option(help="Load images as grey (1) or RGB (3).")] = None,
    classes: Annotated[Path | None, Option(help="The model's class names, one a line.")] = None,
    seed: Annotated[int, Option(help="Decides the first weights and every random choice.")] = 0,
    device: Device = None,
    json: Json = False,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Train a model on adversarial examples, and keep its most robust epoch."""
    flags = SimpleNamespace(**locals())
    with explaining_errors("Repeat the command to go on."):
        flags.eps, flags.step = values.number("--eps", eps), read_step(attack, step)
        for name in ("bounds", "mean", "std"):
            setattr(flags, name, values.numbers(f"--{name}", getattr(flags, name)))
        from jostle.cli.training import run

        run(flags)
