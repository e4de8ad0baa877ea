"""The flags of `jostle evaluate`."""

from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

from typer import Option

from jostle.cli import values
from jostle.cli.exits import explaining_errors
from jostle.cli.options import BatchSize, Checkpoint, Device, Json

Text = str | None


def evaluate(
    model: Annotated[
        str,
        Option(
            help="file.py:function or module:function that returns the model, or a name after "
            "timm:, torchvision:, hf: or robustbench:."
        ),
    ],
    data: Annotated[
        Path, Option(help="An .npz file, class folders, a CSV or Parquet file, CIFAR or MNIST.")
    ],
    eps: Annotated[str, Option(help="The radius, in the inputs' units, such as 8/255.")],
    norm: Annotated[str, Option(help="Linf, L2 or L1.")] = "Linf",
    bounds: Annotated[str, Option(help="The range of valid input values.")] = "0,1",
    mask: Annotated[Path | None, Option(help="An .npy array: 1 where inputs may change.")] = None,
    eight_bit: Annotated[
        bool, Option("--eight-bit", help="Accept only examples that survive saving as PNG.")
    ] = False,
    checkpoint: Checkpoint = None,
    mean: Annotated[Text, Option(help="Subtracted before the model, per channel: a,b,c.")] = None,
    std: Annotated[Text, Option(help="Divided by before the model, per channel: a,b,c.")] = None,
    surrogate: Annotated[
        Text, Option(help="A differentiable stand-in, named like --model.")
    ] = None,
    limit: Annotated[
        int | None, Option(help="Evaluate a reproducible subset of this size.")
    ] = None,
    layout: Annotated[str, Option(help="Of arrays: auto, channels-last or as-stored.")] = "auto",
    size: Annotated[int | None, Option(help="Scale and crop images to this side.")] = None,
    resize: Annotated[int | None, Option(help="Scale the shorter side to this first.")] = None,
    channels: Annotated[int | None, Option(help="Load images as grey (1) or RGB (3).")] = None,
    classes: Annotated[Path | None, Option(help="The model's class names, one a line.")] = None,
    effort: Annotated[str, Option(help="quick, default or thorough.")] = "default",
    radii: Annotated[Text, Option(help="Smaller radii to report too, such as 2/255,4/255.")] = None,
    audit: Annotated[
        int, Option(help="Test the nearest survivors and this many others with far more work.")
    ] = 0,
    seed: Annotated[int, Option(help="Decides every random choice of the search.")] = 0,
    batch_size: BatchSize = None,
    device: Device = None,
    compile: Annotated[
        bool, Option("--compile", help="Search with torch.compile, if that proves faster.")
    ] = False,
    half: Annotated[
        bool, Option("--half", help="Begin the search in float16, if that proves faster.")
    ] = False,
    time: Annotated[Text, Option(help="Stop with a partial result after 90s, 10m, 2h, ...")] = None,
    max_passes: Annotated[
        int | None, Option(help="Stop with a partial result after this many passes.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A folder for examples and reports. A rerun goes on from it.")
    ] = None,
    html: Annotated[Path | None, Option(help="Write the report page to this file.")] = None,
    csv: Annotated[Path | None, Option(help="Write a row for each sample to this file.")] = None,
    json: Json = False,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
    fail_under: Annotated[
        Text,
        Option(help="Exit with 1 below this robust accuracy (0.45), or if partial or unreliable."),
    ] = None,
) -> None:
    """Find a model's robust accuracy: an upper bound, with a checked example for each break."""
    flags = SimpleNamespace(**locals())
    with explaining_errors("Repeat the command to go on." if out else ""):
        # Read before PyTorch is imported, so that a typing error is answered at once.
        flags.eps = values.number("--eps", eps)
        for name in ("bounds", "mean", "std", "radii"):
            setattr(flags, name, values.numbers(f"--{name}", getattr(flags, name)))
        flags.time = None if time is None else values.seconds("--time", time)
        flags.fail_under = None if fail_under is None else values.share("--fail-under", fail_under)
        from jostle.cli.evaluation import run

        run(flags)
