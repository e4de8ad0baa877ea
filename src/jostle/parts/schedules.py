"""Schedules: the factor on the step size, given the share i/N of the steps already taken."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Schedule = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Constant:
    """Keeps the step size as it is."""

    def __call__(self, progress: Tensor) -> Tensor:
        return torch.ones_like(progress)


@dataclass(frozen=True)
class Cosine:
    """Scales step i of N by (1 + cos(πi/N))/2."""

    def __call__(self, progress: Tensor) -> Tensor:
        return (1 + torch.cos(torch.pi * progress)) / 2


@dataclass(frozen=True)
class Linear:
    """Scales step i of N by 1 − i/N."""

    def __call__(self, progress: Tensor) -> Tensor:
        return 1 - progress
