"""Losses. Each gives one value per sample, which the attack maximises."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from jostle.errors import require_positive
from jostle.parts.logits import lead, pick, widen
from jostle.parts.scaling import best_scale, top_gap, underflow_limit

Loss = Callable[..., Tensor]
"""(logits, labels, targets or None) to one value per row."""

_DLR_GUARD = 1e-12


@dataclass(frozen=True)
class CrossEntropy:
    """CE(z, y), or −CE(z, target). Its gradient underflows where the model is confident."""

    def __call__(self, logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
        return _cross_entropy(widen(logits), labels, targets)


@dataclass(frozen=True)
class Margin:
    """Carlini and Wagner's margin: max_{j≠y} z_j − z_y, or z_t − max_{j≠t} z_j."""

    def __call__(self, logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
        return -lead(widen(logits), labels) if targets is None else lead(widen(logits), targets)


@dataclass(frozen=True)
class RivalMargin:
    """z_t − z_y: any misclassification will do, and the target only says where to look."""

    def __call__(self, logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
        logits = widen(logits)
        if targets is None:
            return -lead(logits, labels)
        return pick(logits, targets) - pick(logits, labels)


@dataclass(frozen=True)
class DLR:
    """The difference of logits ratio (Croce and Hein, 2020).

    (max_{j≠y} z_j − z_y)/(z₁ − z₃), or (z_t − z_y)/(z₁ − (z₃ + z₄)/2). With too few classes
    for the denominator, the loss is the numerator alone.
    """

    def __call__(self, logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
        margin = RivalMargin()(logits, labels, targets)
        needed = 3 if targets is None else 4
        if logits.shape[1] < needed:
            return margin
        top = widen(logits).topk(needed).values
        return margin / (top[:, 0] - top[:, 2:].mean(1) + _DLR_GUARD)


@dataclass(frozen=True)
class MIFPE:
    """CE(t·z/Δ), with the top gap Δ held constant in the backward pass (Yu and Xu, 2023)."""

    t: float = 1.0

    def __post_init__(self) -> None:
        require_positive("t", self.t)

    def __call__(self, logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
        scale = self.t / top_gap(_behind(logits))
        return _cross_entropy(_rescale(logits, scale), labels, targets)


@dataclass(frozen=True)
class TMIFPE:
    """MIFPE with the t that minimises the gradient's relative rounding error, per sample.

    The underflow limit λ follows the logits' type. Set `subnormals=False` on hardware that flushes
    subnormal numbers to zero.
    """

    subnormals: bool = True

    def __call__(self, logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
        limit = underflow_limit(logits.dtype, self.subnormals)
        scale = best_scale(_behind(logits), labels if targets is None else targets, limit)
        return _cross_entropy(_rescale(logits, scale), labels, targets)


def _cross_entropy(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    if targets is None:
        return cross_entropy(logits, labels, reduction="none")
    return -cross_entropy(logits, targets, reduction="none")


def _behind(logits: Tensor) -> Tensor:
    values = widen(logits.detach())
    return values.amax(1, keepdim=True) - values


def _rescale(logits: Tensor, scale: Tensor) -> Tensor:
    """scale·z up to a shift, with a gradient that cannot overflow the model's own precision.

    Capping the factor in the backward pass alone shortens the gradient and keeps its direction.
    """
    values, scale = widen(logits), scale[:, None]
    backward_scale = scale.clamp_max(torch.finfo(logits.dtype).max ** 0.5)
    return widen(-_behind(logits) * scale) + backward_scale * (values - values.detach())
