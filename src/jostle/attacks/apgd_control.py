"""When APGD takes stock, and how it then changes its step. Every tensor here is a column."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from jostle.threat import L1, Norm, Region


def phases(steps: int, large_radii: bool) -> list[tuple[int, int]]:
    """The runs that follow one another, as (multiple of the radius, steps)."""
    if not large_radii:
        return [(1, steps)]
    early = math.ceil(0.3 * steps)
    return [(3, early), (2, early), (1, max(steps - 2 * early, 1))]


def checkpoints(steps: int, paced_for: int, norm: Norm) -> dict[int, int]:
    """After which steps to take stock, and over how many steps to look back."""
    if norm is L1:
        window = max(int(0.04 * steps), 1)
        return dict.fromkeys(range(window, steps + 1, window), window)
    window, shrink, least = (max(int(share * paced_for), 1) for share in (0.22, 0.03, 0.06))
    windows, step = {}, window
    while step <= steps:
        windows[step] = window
        window = max(window - shrink, least)
        step += window
    return windows


@dataclass(frozen=True)
class Timetable:
    """Where each row stands in its run."""

    first: Tensor
    """Whether this point opens a phase."""
    handover: Tensor
    """Whether it closes one, so that the best point moves on to the next radius."""
    window: Tensor
    """At a checkpoint, the steps since the last one. Otherwise 0."""
    reach: Tensor
    next_reach: Tensor
    """The multiples of the radius that hold for this point and for the next."""

    @classmethod
    def at(cls, step: Tensor, steps: int, paced_for: int, norm: Norm, large_radii: bool) -> Self:
        rows = _table(steps, paced_for, norm, large_radii, step.device)[step]
        first, handover, window, reach = rows.split(1, dim=1)
        return cls(first.bool(), handover.bool(), window, reach, reach - handover)


@lru_cache(maxsize=16)
def _table(
    steps: int, paced_for: int, norm: Norm, large_radii: bool, device: torch.device
) -> Tensor:
    rows = []
    for reach, length in phases(steps, large_radii):
        windows = checkpoints(length, paced_for, norm)
        rows += [(i == 0, i == length, windows.get(i, 0), reach) for i in range(length + 1)]
    return torch.tensor(rows, device=device)


@dataclass(frozen=True)
class Halving:
    """L∞ and L2: halve the step where the loss oscillates or the best loss stands still."""

    factor: Tensor
    last_loss: Tensor
    rises: Tensor
    best_at_check: Tensor
    just_halved: Tensor

    @classmethod
    def fresh(cls, zeros: Tensor) -> Self:
        return cls(zeros + 1, zeros, zeros, zeros, just_halved=zeros == 0)

    def after(self, loss: Tensor, best: Tensor, clock: Timetable) -> tuple["Halving", Tensor]:
        """The new control, and which rows go back to their best point."""
        due = clock.window > 0
        rises = self.rises + ((loss > self.last_loss) & ~clock.first)
        stalled = ~self.just_halved & (best <= self.best_at_check)
        halve = due & ((rises <= 0.75 * clock.window) | stalled)
        control = Halving(
            factor=torch.where(halve, self.factor / 2, self.factor),
            # As in the reference code, the first move's loss is compared with 0.
            last_loss=loss.masked_fill(clock.first, 0),
            rises=rises.masked_fill(due, 0),
            best_at_check=best.where(due, self.best_at_check),
            just_halved=halve.where(due, self.just_halved),
        )
        return control, halve


@dataclass(frozen=True)
class Sparsity:
    """L1: move about as many coordinates as the best point has changed."""

    factor: Tensor
    share: Tensor
    """Of the coordinates, how many the next step moves."""
    changed_at_check: Tensor

    @classmethod
    def cold(cls, point: Tensor) -> Self:
        ones = torch.ones_like(point[:, :1])
        return cls(ones, 0.2 * ones.float(), point.shape[1] * ones.float())

    def after(
        self, best: Tensor, region: Region, clock: Timetable, warm: bool
    ) -> tuple["Sparsity", Tensor]:
        """The new control, and which rows go back to their best point."""
        # The region's limits are rounded inward, which is no change of a coordinate.
        unchanged = region.center.clamp(region.low, region.high)
        changed = (best != unchanged).sum(1, keepdim=True).float()
        due = clock.window > 0
        sparser = due & (changed / self.changed_at_check < 0.95)
        factor = (self.factor / 1.5).clamp_min(0.1).where(due, self.factor)
        recount = due | (clock.first & warm)
        control = Sparsity(
            factor.masked_fill(sparser | clock.first, 1),
            (changed / region.width / 1.5).where(recount, self.share),
            changed.where(recount, self.changed_at_check),
        )
        return control, sparser | clock.handover

    def direction(self, gradient: Tensor) -> Tensor:
        """The signs of the largest entries, at L1 norm 1."""
        width, sizes = gradient.shape[1], gradient.abs()
        rank = ((1 - self.share) * width).long().clamp(0, width - 1)
        signs = gradient.sign().mul_(sizes >= sizes.sort(1).values.gather(1, rank))
        return signs / L1.size(signs).clamp_min(1)
