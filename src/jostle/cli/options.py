"""The flags that several commands share. `command.py` says how a flag is declared."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from jostle.cli import groups, values

Checkpoint = Annotated[Path | None, groups.model(help="Weights, as safetensors or a state dict.")]
Mean = Annotated[
    list[float] | None, groups.model(help="Subtracted from each channel: a,b,c."), values.numbers
]
Std = Annotated[
    list[float] | None, groups.model(help="Then divides each channel: a,b,c."), values.numbers
]

Layout = Annotated[str | None, groups.data(help="Of arrays: channels-last or as-stored.")]
Size = Annotated[int | None, groups.data(help="Scale and crop images to this side.")]
Resize = Annotated[int | None, groups.data(help="Scale the shorter side to this first.")]
Channels = Annotated[int | None, groups.data(help="Load images as grey (1) or RGB (3).")]
Classes = Annotated[Path | None, groups.data(help="The model's class names, one a line.")]
PREPARATION = ("layout", "size", "resize", "channels", "classes")

EightBit = Annotated[bool, groups.threat(help="Accept only examples that survive saving as PNG.")]
Seed = Annotated[int, groups.run(help="Decides every random choice.")]
BatchSize = Annotated[int | None, groups.run(help="Samples in a batch. By default to suit them.")]
Device = Annotated[str | None, groups.run(help="cpu, cuda, cuda:1, ... By default a GPU, if any.")]
Json = Annotated[bool, groups.output(help="Print JSON in place of the summary.")]
Quiet = Annotated[bool, groups.output(help="Show no progress.")]


@dataclass(frozen=True)
class ModelFlags:
    """Where the model comes from, and how its inputs are normalised."""

    model: Annotated[
        str,
        groups.model(
            help="file.py:function or module:function that returns the model, or a name after "
            "timm:, torchvision:, hf: or robustbench:."
        ),
    ]
    checkpoint: Checkpoint = None
    mean: Mean = None
    std: Std = None


@dataclass(frozen=True)
class DataFlags:
    """Where the samples come from, and how they are read. Run folders store these names."""

    data: Annotated[Path, groups.data(help="Class folders, .npz, CSV, Parquet, CIFAR or MNIST.")]
    limit: Annotated[int | None, groups.data(help="Use a reproducible subset of this size.")] = None
    layout: Layout = None
    size: Size = None
    resize: Resize = None
    channels: Channels = None
    classes: Classes = None
    label_column: Annotated[
        str | None, groups.data(help="A table's column of labels. By default label, class, ...")
    ] = None
    ignore_columns: Annotated[
        list[str] | None,
        groups.data("--ignore-column", help="A column that the model does not take. Repeatable."),
    ] = None
