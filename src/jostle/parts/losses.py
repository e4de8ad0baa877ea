"""Losses. Each gives one value per sample, which the attack maximises."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from jostle.errors import require_positive
from jostle.parts.logits import lead, widen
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
        if targets is None:
            return -lead(widen(logits), labels)
        rival, own = widen(logits.gather(1, torch.stack([targets, labels], 1))).unbind(1)
        return rival - own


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
        scaled = _rescale(logits, lambda behind: self.t / top_gap(behind))
        return _cross_entropy(scaled, labels, targets)


@dataclass(frozen=True)
class TMIFPE:
    """MIFPE with the t that minimises the gradient's relative rounding error, per sample.

    The underflow limit λ follows the logits' type. Set `subnormals=False` on hardware that flushes
    subnormal numbers to zero.
    """

    subnormals: bool = True

    def __call__(self, logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
        limit = underflow_limit(logits.dtype, self.subnormals)
        classes = labels if targets is None else targets
        scaled = _rescale(logits, lambda behind: best_scale(behind, classes, limit))
        return _cross_entropy(scaled, labels, targets)


def _cross_entropy(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    if targets is None:
        return cross_entropy(logits, labels, reduction="none")
    return -cross_entropy(logits, targets, reduction="none")


def _rescale(logits: Tensor, scale_for: Callable[[Tensor], Tensor]) -> Tensor:
    """scale·z up to a shift, with a gradient that cannot overflow the model's own precision.

    `scale_for` gets each logit's distance to the top.
    Capping the factor in the backward pass alone shortens the gradient and keeps its direction.
    """
    values = widen(logits)
    behind = values.detach().amax(1, keepdim=True) - values.detach()
    scale = scale_for(behind)[:, None]
    backward_scale = scale.clamp_max(torch.finfo(logits.dtype).max ** 0.5)
    return widen(behind * -scale).addcmul_(values - values.detach(), backward_scale)
