"""The flags of `jostle study`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jostle.cli import values
from jostle.cli.exits import explaining_errors
from jostle.cli.options import BatchSize, Checkpoint, Device
from jostle.errors import InputError, require_choice
from jostle.studies.options import Options
from jostle.studies.registry import SUMMARIES

Text = str | None
Count = int | None
File = Path | None


def study(
    name: Annotated[str, Argument(help="One of the studies above.")],
    out: Annotated[Path, Option(help="A folder for tables and figures. A rerun goes on from it.")],
    model: Annotated[Text, Option(help="As for jostle evaluate.")] = None,
    checkpoint: Checkpoint = None,
    mean: Annotated[Text, Option(help="Subtracted before the model, per channel: a,b,c.")] = None,
    std: Annotated[Text, Option(help="Divided by before the model, per channel: a,b,c.")] = None,
    data: Annotated[File, Option(help="The test samples, as for jostle evaluate.")] = None,
    limit: Annotated[Count, Option(help="Test on a reproducible subset of this size.")] = None,
    layout: Annotated[Text, Option(help="Of arrays: auto, channels-last or as-stored.")] = None,
    size: Annotated[Count, Option(help="Scale and crop images to this side.")] = None,
    resize: Annotated[Count, Option(help="Scale the shorter side to this first.")] = None,
    channels: Annotated[Count, Option(help="Load images as grey (1) or RGB (3).")] = None,
    classes: Annotated[File, Option(help="The model's class names, one a line.")] = None,
    eps: Annotated[Text, Option(help="The radius, in the inputs' units, such as 8/255.")] = None,
    norm: Annotated[Text, Option(help="Linf or L2, in the T-MIFPE studies.")] = None,
    bounds: Annotated[Text, Option(help="The range of valid input values: 0,1.")] = None,
    steps: Annotated[Text, Option(help="Steps per attack. In sweeps, a list: 5,10,20.")] = None,
    seeds: Annotated[Count, Option(help="How many runs to average.")] = None,
    tune_data: Annotated[
        File, Option(help="Samples for the step search. By default held out from --data.")
    ] = None,
    tune_limit: Annotated[Count, Option(help="Search steps on at most this many samples.")] = None,
    schedule: Annotated[Text, Option(help="cosine or linear, in the T-MIFPE studies.")] = None,
    autoattack_limit: Annotated[
        Count, Option(help="Run AutoAttack on this many of the samples only. 0 leaves it out.")
    ] = None,
    train_data: Annotated[File, Option(help="The samples to train on.")] = None,
    architecture: Annotated[Text, Option(help="The network to train.")] = None,
    epochs: Annotated[Count, Option(help="How long to train.")] = None,
    target: Annotated[
        list[str] | None, Option(help="A model to transfer to. Repeat it for several.")
    ] = None,
    batch_size: BatchSize = None,
    device: Device = None,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    flags = {key: value for key, value in locals().items() if key not in ("name", "out", "quiet")}
    with explaining_errors("Repeat the command to go on."):
        # Read before PyTorch is imported, so that a typing error is answered at once.
        require_choice("The study", name, SUMMARIES)
        flags["eps"] = None if eps is None else values.number("--eps", eps)
        for key in ("bounds", "mean", "std"):
            flags[key] = values.numbers(f"--{key}", flags[key])
        flags["steps"] = None if steps is None else _counts("--steps", steps)
        flags["target"] = target or None
        options = Options(**flags)
        from jostle.cli.study_run import run

        run(name, options, out.expanduser(), quiet)


# \b keeps the list from being wrapped as one paragraph.
study.__doc__ = "Rerun an experiment of the RGD or T-MIFPE paper, on your own model.\n\n\b\n" + (
    "\n".join(f"{name:17}{summary}" for name, summary in SUMMARIES.items())
)


def _counts(flag: str, text: str) -> list[int]:
    try:
        return sorted({int(part) for part in text.split(",")})
    except ValueError:
        raise InputError(f"{flag} takes whole numbers such as 7 or 5,10, not {text!r}.") from None
