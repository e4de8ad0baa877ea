"""Put a model's normalisation inside it, so that the radius stays in the inputs' own units."""

from typing import Any

import torch
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.models.classifier import Model
from jostle.models.state import in_training


class Normalized(nn.Module):
    """Computes model((x − mean) / std), with one value in all or one per channel on axis 1."""

    def __init__(self, model: Model, mean: Any, std: Any) -> None:
        super().__init__()
        if not callable(model):
            raise InputError(
                f"The model must be an nn.Module or a function, not a {type(model).__name__}."
            )
        self.model = model
        self.training = in_training(model)
        # Not buffers: the wrapper must have the device and dtype of the model's weights alone.
        self.mean, self.std = _per_channel("mean", mean), _per_channel("std", std)
        if min(self.std) <= 0:
            raise InputError(f"std must be above 0, not {std!r}.")
        self._placed: dict[tuple[torch.device, torch.dtype], tuple[Tensor, Tensor]] = {}

    def forward(self, x: Tensor, *positional: Any, **named: Any) -> Any:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, x.shape[1]):
                raise InputError(
                    f"{name} has {len(values)} values, but inputs of shape {tuple(x.shape)} have "
                    f"{x.shape[1]} channels on axis 1. Give one value, or one for each channel."
                )
        mean, std = (values.view(-1, *[1] * (x.ndim - 2)) for values in self._placed_like(x))
        return self.model((x - mean) / std, *positional, **named)

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}"

    def _placed_like(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Kept between calls, since a copy to a GPU waits for the work queued there."""
        key = (x.device, x.dtype)
        if key not in self._placed:
            with torch.inference_mode(False):
                self._placed[key] = x.new_tensor(self.mean), x.new_tensor(self.std)
        return self._placed[key]


def with_normalization(model: Model, mean: Any, std: Any) -> Model:
    if mean is None and std is None:
        return model
    return Normalized(model, 0.0 if mean is None else mean, 1.0 if std is None else std)


def _per_channel(name: str, values: Any) -> tuple[float, ...]:
    problem = f"{name} must be one finite number, or one for each channel, not {values!r}."
    try:
        numbers = torch.as_tensor(values, dtype=torch.float64).squeeze()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(problem) from None
    if numbers.ndim > 1 or numbers.numel() == 0 or not numbers.isfinite().all():
        raise InputError(problem)
    return tuple(numbers.reshape(-1).tolist())
