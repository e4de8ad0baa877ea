"""The numbers in a table: plain, with their spread over seeds, or as a paired difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from jostle.results.statistics import CONFIDENCE

PAIRED_NOTE = (
    "± is the standard deviation over seeds; an attack that draws nothing runs once. Differences "
    "are in points, with a paired 95 % interval. Below zero, the first attack is the stronger."
)


@dataclass(frozen=True)
class Value:
    mean: float
    sd: float | None = None
    interval: tuple[float, float] | None = None
    style: str = ".2f"

    def __str__(self) -> str:
        text = f"{self.mean:{self.style}}"
        if self.sd is not None:
            text += f" ± {self.sd:{self.style.lstrip('+')}}"
        if self.interval is not None:
            text += f" [{self.interval[0]:{self.style}}, {self.interval[1]:{self.style}}]"
        return text


def over_seeds(values: Tensor | Sequence[float], style: str = ".2f") -> Value:
    """The mean and the sample standard deviation. A single run has none."""
    runs = torch.as_tensor(values, dtype=torch.float64)
    return Value(float(runs.mean()), float(runs.std()) if len(runs) > 1 else None, style=style)


def accuracy(hits: Tensor) -> Value:
    """In percent, from booleans of shape (seeds, samples) or (samples,)."""
    return over_seeds(100 * torch.atleast_2d(hits).double().mean(1))


def paired_difference(first: Tensor, second: Tensor) -> Value:
    """accuracy(first) − accuracy(second) in points, with a 95 % interval over the samples.

    Each sample counts once, with its mean over the seeds. One made-up disagreement in each
    direction (Bonett and Price, 2012) keeps the interval honest when there are few real ones.
    """
    gaps = torch.atleast_2d(first).double().mean(0) - torch.atleast_2d(second).double().mean(0)
    padded = torch.cat([gaps, gaps.new_tensor([1, -1])])
    error = float(padded.std(correction=0)) / len(padded) ** 0.5
    center, half = float(padded.mean()), NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * error
    interval = (100 * max(-1, center - half), 100 * min(1, center + half))
    return Value(100 * float(gaps.mean()), interval=interval, style="+.2f")
