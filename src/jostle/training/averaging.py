"""An exponential moving average of a model's weights."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from jostle.errors import InputError


def moving_average(model: nn.Module, decay: float) -> AveragedModel:
    """Batch norm's statistics are averaged too, so that they fit the averaged weights."""
    try:
        return AveragedModel(model, avg_fn=partial(_blend, decay), use_buffers=True)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"ema needs a copy of the model, and copy.deepcopy fails on it: {error} Train "
            "without ema, or make the model copyable."
        ) from error


def _blend(decay: float, average: Tensor, latest: Tensor, count: Tensor | int) -> Tensor:
    """Unlike PyTorch's own rule, this spares buffers that hold indices, or masks of −∞."""
    if not latest.is_floating_point():
        return latest
    # A short run would otherwise be left with much of its first, random weights.
    weight = torch.as_tensor(9 / (10 + count)).clamp_min(1 - decay)
    return average.lerp(latest, weight.to(average)).where(average != latest, latest)
