"""Statistics for two runs on the same samples."""

from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor

from jostle.report.tables import Value
from jostle.results.statistics import CONFIDENCE


def paired_difference(first: Tensor, second: Tensor) -> Value:
    """accuracy(first) − accuracy(second) in points, with a 95 % interval over the samples.

    Each holds booleans of shape (samples,) or (seeds, samples). A sample counts once, with its
    mean over the seeds. One made-up disagreement in each direction (Bonett and Price, 2012) keeps
    the interval wide enough when there are few real ones.
    """
    gaps = torch.atleast_2d(first).double().mean(0) - torch.atleast_2d(second).double().mean(0)
    padded = torch.cat([gaps, gaps.new_tensor([1, -1])])
    error = float(padded.std(correction=0)) / len(padded) ** 0.5
    center, half = float(padded.mean()), NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * error
    interval = (100 * max(-1, center - half), 100 * min(1, center + half))
    return Value(100 * float(gaps.mean()), interval=interval, spec="+.2f")


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) adjusted p-values, which bound the chance of any false finding among all."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[place])
        adjusted[place] = min(1.0, highest)
    return adjusted
