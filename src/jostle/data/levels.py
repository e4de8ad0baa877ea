"""Spread the 256 levels of a byte over the inputs' bounds."""

import torch
from torch import Tensor

Bounds = tuple[float, float]


def spread(levels: Tensor, bounds: Bounds) -> Tensor:
    """Without two finite bounds, onto [0, 1]."""
    if bounds == (0, 1) or not torch.tensor(bounds).isfinite().all():
        return levels.float() / 255
    low, high = bounds
    return (levels.double() * (high - low) / 255 + low).float()
