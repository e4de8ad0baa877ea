"""What loading a model gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from PIL.Image import Image
from torch import Tensor, nn


@dataclass(frozen=True)
class LoadedModel:
    model: Callable[[Tensor], Any]
    """Takes raw inputs: a hub's normalisation is inside it."""
    prepare: Callable[[Image], Image] | None = None
    """The hub's own resize and crop of an RGB image."""
    class_names: Sequence[str] | None = None
    synsets: Sequence[str] | None = None
    """The WordNet id of each output, where the hub states them."""
    rebuild: Callable[[int], nn.Module] | None = None
    """Builds a hub's `model` for that many classes, with random weights."""

    def with_classes(self, count: int) -> Self:
        """Give a hub model a new, random head, unless it has `count` classes already."""
        if self.rebuild is None or not isinstance(self.model, nn.Module):
            return self
        fresh, old = self.rebuild(count), self.model.state_dict()
        wanted = fresh.state_dict()
        fitting = {key: value for key, value in old.items() if value.shape == wanted[key].shape}
        if len(fitting) == len(old):
            return self
        fresh.load_state_dict(wanted | fitting)
        return replace(self, model=fresh.eval(), class_names=None, synsets=None)
