"""Let a model take the pixels that all models of a transfer share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate

from jostle.errors import InputError, require_count
from jostle.loading import LoadedModel, load_model
from jostle.models.classifier import Model
from jostle.models.normalized import with_normalization
from jostle.models.state import in_training


class Adapted(nn.Module):
    """Scales images to `size`, a side or (height, width), and normalises them for `model`.

    Scaling is bilinear and antialiased. Gradients pass through it, so the model can be a source.
    """

    def __init__(
        self,
        model: Model,
        *,
        size: int | tuple[int, int] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        sides: Any = tuple(size) if isinstance(size, tuple | list) else (size, size)
        if len(sides) != 2:
            raise InputError(f"size must be a side or (height, width), not {size!r}.")
        for side in () if size is None else sides:
            require_count("size", side)
        self.model, self._sides = with_normalization(model, mean, std), size and sides
        self.training = in_training(model)
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_

    def forward(self, x: Tensor) -> Any:
        if self._sides and x.shape[2:] != self._sides:
            # Not every device can antialias in half precision.
            x = interpolate(x.float(), self._sides, mode="bilinear", antialias=True).to(x.dtype)
        return self.model(x)


def load_adapted(spec: str) -> LoadedModel:
    """Load MODEL or MODEL=CHECKPOINT. A hub model then scales images to its own size."""
    before, colon, rest = spec.partition(":")
    name, equals, checkpoint = rest.partition("=")
    loaded = load_model(before + colon + name, checkpoint if equals else None)
    if loaded.prepare is None:
        return loaded
    prepared = loaded.prepare(Image.new("RGB", (256, 256)))
    return replace(loaded, model=Adapted(loaded.model, size=(prepared.height, prepared.width)))


def check_class_order(class_names: Mapping[str, Sequence[str] | None]) -> None:
    """Refuse models that have the same classes in different orders."""
    named = [(spec, list(names)) for spec, names in class_names.items() if names]
    for spec, names in named[1:]:
        if names != named[0][1] and sorted(names) == sorted(named[0][1]):
            raise InputError(
                f"{spec} numbers its classes in another order than {named[0][0]}. Name a function "
                "that returns it with its outputs reordered."
            )
