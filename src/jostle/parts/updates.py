"""Update rules: how a gradient moves the point.

The papers' four rules differ in two choices: the gradient's sign or the gradient itself, and a
step from the clipped point or from a hidden one that is never clipped.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from jostle.errors import InputError, require_positive
from jostle.threat import Norm, Region


@dataclass(frozen=True)
class Iterate:
    """`point` is allowed. `hidden` may lie anywhere, and `previous` is its value one step ago."""

    point: Tensor
    hidden: Tensor
    previous: Tensor

    @classmethod
    def at(cls, point: Tensor) -> Self:
        return cls(point, point, point)


@dataclass(frozen=True)
class Pace:
    """Columns: the schedule's factor, and whether this is a row's first step."""

    factor: Tensor
    first: Tensor


class Update(ABC):
    @abstractmethod
    def _advance(self, now: Iterate, gradient: Tensor, pace: Pace, region: Region) -> Iterate: ...


@dataclass(frozen=True)
class Rule(Update):
    step: float
    _keeps_overshoot: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive("step", self.step)

    def _advance(self, now: Iterate, gradient: Tensor, pace: Pace, region: Region) -> Iterate:
        hidden = self._propose(now, gradient, self.step * pace.factor, region)
        return self._settle(hidden, now, region)

    @abstractmethod
    def _propose(self, now: Iterate, gradient: Tensor, step: Tensor, region: Region) -> Tensor: ...

    def _settle(self, hidden: Tensor, now: Iterate, region: Region) -> Iterate:
        point = region.clip(hidden)
        return Iterate(point, hidden if self._keeps_overshoot else point, now.hidden)


@dataclass(frozen=True)
class SignPGD(Rule):
    """δ ← clip(δ + step·ε·sign g), with g/‖g‖ for the sign outside L∞ (Madry et al., 2018)."""

    step: float = 0.25

    def _propose(self, now: Iterate, gradient: Tensor, step: Tensor, region: Region) -> Tensor:
        direction = gradient.sign() if region.norm is Norm.LINF else region.norm.unit(gradient)
        return now.hidden.addcmul(direction, step * region.radius)


@dataclass(frozen=True)
class HiddenSign(SignPGD):
    """h ← h + step·ε·sign g, read at clip(h): RGD's hidden variable without its raw gradient."""

    _keeps_overshoot = True


@dataclass(frozen=True)
class RawPGD(Rule):
    """δ ← clip(δ + step·g), where g is the gradient of one sample's loss."""

    def _propose(self, now: Iterate, gradient: Tensor, step: Tensor, region: Region) -> Tensor:
        return now.hidden.addcmul(gradient, step)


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
    because plain RGD stalls once h is far outside.
    """

    step: float = 4.0

    def _propose(self, now: Iterate, gradient: Tensor, step: Tensor, region: Region) -> Tensor:
        if region.norm is Norm.LINF:
            roots = gradient.abs().sqrt_()
            mean = roots.mean(1, keepdim=True).clamp_min(torch.finfo(roots.dtype).tiny)
            direction = roots.div_(mean).mul_(gradient.sign())
        else:
            can_rise, can_fall = (region.high - now.point).sign_(), (now.point - region.low).sign_()
            free = gradient.relu().mul_(can_rise).addcmul_(gradient.clamp_max(0), can_fall)
            direction = Norm.L2.unit(free)
        return now.point.lerp(now.hidden, 0.5).addcmul_(direction, step * region.radius)

    def _settle(self, hidden: Tensor, now: Iterate, region: Region) -> Iterate:
        return Iterate(region.project(hidden), hidden, now.hidden)


@dataclass(frozen=True)
class Momentum(Update):
    """APGD's momentum: `weight` on the step of `rule`, the rest on the last move.

    The first step has weight 1. A rule with a hidden variable takes the momentum there.
    """

    rule: Rule
    weight: float = 0.75

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise InputError(f"Momentum wraps an update rule such as SignPGD(), not {self.rule!r}.")
        if not 0 < self.weight <= 1:
            raise InputError(f"weight must be above 0 and at most 1, not {self.weight!r}.")

    def _advance(self, now: Iterate, gradient: Tensor, pace: Pace, region: Region) -> Iterate:
        stepped = self.rule._advance(now, gradient, pace, region).hidden
        weight = torch.where(pace.first, 1.0, self.weight).to(stepped.dtype)
        coasted = 2 * now.hidden - now.previous
        return self.rule._settle(coasted.lerp_(stepped, weight), now, region)
