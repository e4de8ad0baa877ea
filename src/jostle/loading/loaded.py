"""What loading a model gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image
from torch import Tensor


@dataclass(frozen=True)
class LoadedModel:
    model: Callable[[Tensor], Any]
    """Takes raw inputs: a hub's normalisation is inside it."""
    prepare: Callable[[Image], Image] | None = None
    """The hub's own resize and crop of an RGB image."""
    class_names: Sequence[str] | None = None
    synsets: Sequence[str] | None = None
    """The WordNet id of each output, where the hub states them."""
