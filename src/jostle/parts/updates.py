"""Update rules: how a gradient moves the point.

The papers' four rules differ in two choices: the gradient's sign or the gradient itself, and a
step from the clipped point or from a hidden one that is never clipped.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from jostle.errors import InputError, require_positive
from jostle.parts.step import Step
from jostle.threat.norms import L2, L0Norm

_SPARSE_MEMORY, _SPARSE_STEP = 0.8, 0.5  # the second in widths of the box


@dataclass(frozen=True)
class Rule(ABC):
    """Its state is the hidden point, which is the point itself unless the overshoot is kept."""

    step: float
    _keeps_overshoot: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive("step", self.step)

    def init(self, point: Tensor) -> Tensor:
        return point

    def update(self, gradient: Tensor, state: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        hidden = state if self._keeps_overshoot else step.point
        return self._settle(self._propose(hidden, gradient, self.step * step.factor, step), step)

    @abstractmethod
    def _propose(self, hidden: Tensor, gradient: Tensor, size: Tensor, step: Step) -> Tensor: ...

    def _settle(self, hidden: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        point = step.project(hidden)
        return point, hidden if self._keeps_overshoot else point


@dataclass(frozen=True)
class SignPGD(Rule):
    """δ ← clip(δ + step·ε·sign g), with g/‖g‖ for the sign outside L∞ (Madry et al., 2018)."""

    step: float = 0.25

    def _propose(self, hidden: Tensor, gradient: Tensor, size: Tensor, step: Step) -> Tensor:
        return hidden.addcmul(step._region.norm.steepest(gradient), size * step.eps)


@dataclass(frozen=True)
class HiddenSign(SignPGD):
    """h ← h + step·ε·sign g, read at clip(h): RGD's hidden variable without its raw gradient."""

    _keeps_overshoot = True


@dataclass(frozen=True)
class RawPGD(Rule):
    """δ ← clip(δ + step·g), where g is the gradient of one sample's loss."""

    def _propose(self, hidden: Tensor, gradient: Tensor, size: Tensor, step: Step) -> Tensor:
        return hidden.addcmul(gradient, size)


@dataclass(frozen=True)
class RGD(RawPGD):
    """h ← h + step·g, read at clip(h) (Yang et al., arXiv 2312.01260).

    The paper averages the loss over batches of 128: divide its α by 128 to get `step`.
    """

    _keeps_overshoot = True


@dataclass(frozen=True)
class ScaleFreeRGD(Rule):
    """h ← δ + ½(h − δ) + step·ε·u: RGD that needs no step search.

    Under L∞, u is sign(g)·√|g| over its mean absolute value. Otherwise it is g at unit L2 norm,
    without the parts that push past the box. Half of the overshoot leaks away in each step,
    because plain RGD stalls once h is far outside. Under L0 and for a patch, h gathers evidence
    for every pixel, and those with the most are the ones that change.
    """

    step: float = 4.0
    _keeps_overshoot = True

    def _propose(self, hidden: Tensor, gradient: Tensor, size: Tensor, step: Step) -> Tensor:
        region, point = step._region, step.point
        if isinstance(region.norm, L0Norm):
            return _sparse_step(hidden, gradient, size, step, region.norm)
        stride = region.stride
        if region.norm.is_box:
            # Features of a table may have very different units.
            roots = (gradient * stride if stride.shape[1] > 1 else gradient).abs().sqrt_()
            mean = roots.mean(1, keepdim=True).clamp_min(torch.finfo(roots.dtype).tiny)
            direction = roots.div_(mean).mul_(gradient.sign())
        else:
            can_rise, can_fall = (region.high - point).sign_(), (point - region.low).sign_()
            free = gradient.relu().mul_(can_rise).addcmul_(gradient.clamp_max(0), can_fall)
            direction = L2.unit(free)
        return point.lerp(hidden, 0.5).addcmul_(direction, size * stride)

    def _settle(self, hidden: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        return step._region.project(hidden), hidden


def _sparse_step(
    hidden: Tensor, gradient: Tensor, size: Tensor, step: Step, norm: L0Norm
) -> Tensor:
    """Every feature gathers evidence, and the projection lets those with the most change."""
    region = step._region
    slopes = (gradient * region.stride).abs_()
    by_pixel = norm.by_pixel(slopes)
    steepest = (by_pixel * norm.choose(by_pixel, region.radius)).sum(1, keepdim=True)
    typical = steepest / (norm.channels * region.radius.clamp_min(1))
    direction = slopes.div_(typical.clamp_min(torch.finfo(slopes.dtype).tiny)) * gradient.sign()
    return step.point.lerp(hidden, _SPARSE_MEMORY).addcmul_(
        direction, _SPARSE_STEP * size * region.stride
    )


@dataclass(frozen=True)
class Momentum:
    """APGD's momentum: `weight` on the step of `rule`, the rest on the last move.

    The first step has weight 1. A rule with a hidden variable takes the momentum there. The state
    is that variable, and its value one step ago.
    """

    rule: Rule
    weight: float = 0.75

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise InputError(f"Momentum wraps an update rule such as SignPGD(), not {self.rule!r}.")
        if not 0 < self.weight <= 1:
            raise InputError(f"weight must be above 0 and at most 1, not {self.weight!r}.")

    def init(self, point: Tensor) -> tuple[Tensor, Tensor]:
        return point, point

    def update(
        self, gradient: Tensor, state: tuple[Tensor, Tensor], step: Step
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        hidden, previous = state
        _, stepped = self.rule.update(gradient, hidden, step)
        weight = torch.where(step.number == 0, 1.0, self.weight).to(stepped.dtype)
        point, following = self.rule._settle((2 * hidden - previous).lerp_(stepped, weight), step)
        return point, (following, hidden)
