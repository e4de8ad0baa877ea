"""Let a model take the pixels that all models of a transfer share."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import interpolate

from jostle.errors import InputError, require_count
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
