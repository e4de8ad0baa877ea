"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Checkpoint = Annotated[
    Path | None, Option(help="Weights for the model: safetensors or a state dict.")
]
BatchSize = Annotated[int | None, Option(help="By default chosen from the inputs' size.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ... By default a GPU, if any.")]
EightBit = Annotated[
    bool, Option("--eight-bit", help="Accept only examples that survive saving as PNG.")
]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the summary.")]
