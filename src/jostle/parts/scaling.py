"""T-MIFPE's choice of the logit scale c = t/Δ, where Δ is the gap between the top two logits."""

import math

import torch
from torch import Tensor

from jostle.parts.logits import pick

T_FLOOR = 1.2784645427610738
"""1 + W(1/e), the best t for two classes."""

_T_LEAST = 0.278  # below this, no G(t) reaches the two-class maximum
_FAR = 100.0  # a rival this many gaps away has no weight at any useful t
_BINS, _TICK_BITS = 256, 10  # a bin spans 2¹⁰ ticks on a logarithmic scale
_STARTS = 6
_NEWTON_STEPS = 6


def underflow_limit(dtype: torch.dtype, subnormals: bool = True) -> float:
    """λ, such that exp(−λ) is the least positive number of `dtype`."""
    info = torch.finfo(dtype)
    return -math.log(info.tiny) - (math.log(info.eps) if subnormals else 0)


def top_gap(behind: Tensor) -> Tensor:
    """Δ, from each logit's distance to the top. In a tie, the distance to the next lower logit."""
    gap = behind.where(behind > 0, torch.inf).amin(1)
    return gap.where(gap < torch.inf, 1).clamp_min(torch.finfo(gap.dtype).max ** -0.5)


def best_t(ratios: Tensor) -> Tensor:
    """The t that maximises G = t·s/(1 + s), with s = Σ exp(−t·r) over the rivals' `ratios` r ≥ 1.

    G can have several peaks, all below 1 + W((K−1)/e) ≤ 1 + ln(1 + (K−1)/e). Newton's method on
    ln G climbs from a few starts, and the highest end wins.
    """
    most = 1 + math.log1p(ratios.shape[1] / math.e)
    ratios, counts = (part[:, None, :] for part in _binned(ratios.clamp_max(_FAR)))
    starts = torch.linspace(math.log(0.5), math.log(most), _STARTS, device=ratios.device).exp()
    t = starts.to(ratios.dtype).expand(len(ratios), -1)
    squares = ratios.square()

    def weights_at(t: Tensor) -> Tensor:
        return (-t[..., None] * ratios).clamp_min_(-60).exp_().mul_(counts)  # subnormals are slow

    for _ in range(_NEWTON_STEPS):
        weights = weights_at(t)
        s = weights.sum(2)
        total, curvature = 1 + s, t**-2
        mean = (weights * ratios).sum(2) / s
        variance = (weights * squares).sum(2) / s - mean.square()
        pull = mean / total
        bend = curvature - variance / total + s * pull.square()
        step = (t.reciprocal() - pull) / torch.maximum(bend, 0.1 * curvature)
        t = (t + step.clamp(t / -3, t / 2)).clamp(_T_LEAST, most)
    s = weights_at(t).sum(2)
    return pick(t, (t * s / (1 + s)).argmax(1))


def _binned(ratios: Tensor) -> tuple[Tensor, Tensor]:
    """Ratios and how many rivals have each. Of many, those within 2 % merge into their mean."""
    if ratios.shape[1] <= _BINS:
        return ratios, torch.ones_like(ratios)
    tick = math.log(_FAR) / ((_BINS - 1) << _TICK_BITS)
    # Whole numbers, whose sum does not depend on the order in which a GPU adds them.
    ticks = ratios.log().nan_to_num_(0).mul_(1 / tick).long()
    bins, empty = ticks >> _TICK_BITS, ticks.new_zeros(len(ticks), _BINS)
    counts = empty.scatter_add(1, bins, ticks.new_ones(()).expand_as(ticks)).to(ratios)
    sums = empty.scatter_add(1, bins, ticks).to(ratios)
    return (tick * sums / counts.clamp_min(1)).exp(), counts


def best_scale(behind: Tensor, classes: Tensor, limit: float) -> Tensor:
    """c* for the loss of `classes`: the labels, or the targets.

    The paper's four scenarios are two cases. While the class leads (not yet broken, or target
    reached), t maximises c(1 − p₁). While it trails (broken, or target not yet reached), G grows
    with t, so c is as large as it can be before the class's probability underflows.
    """
    gap, deficit = top_gap(behind), pick(behind, classes)
    rivals = behind.scatter(1, behind.argmin(1, keepdim=True), torch.inf)
    leading = best_t(rivals.div_(gap[:, None]).clamp_min_(1)).clamp_min(T_FLOOR) / gap
    return torch.where(deficit > 0, limit / torch.maximum(deficit, gap), leading)
