"""Makes the models in $REFERENCE/models/zoo.py available as `benchmarks.reference:NAME`."""

import os
import runpy
from collections.abc import Callable
from pathlib import Path

from torch import nn


def __getattr__(name: str) -> Callable[[], nn.Module]:
    if name.startswith("__"):
        raise AttributeError(name)
    zoo = runpy.run_path(str(Path(os.environ["REFERENCE"]) / "models" / "zoo.py"))
    return lambda: zoo["model"](name)
