"""The points that a batch of jobs may visit."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from jostle.devices import surely
from jostle.threat.grids import Grid
from jostle.threat.norms import L2, Norm

SLACK = 4e-6
"""L2 and L1 regions give up this share of the radius, so that float32 rounding stays inside."""

_SHRINK_PASSES = 10
_OCTAVES = 4.0  # by which whole features may be scaled up or down
_FAR = 1e4  # times the box's width


@dataclass(frozen=True)
class Region:
    """A ball cut by a box, one flat row per job.

    `low` and `high` bound each coordinate. They hold the box and the mask, and under L∞ the ball
    too. `radius` is a column, or under L∞ may have one value per coordinate. `box` has the two
    limits without ball and mask.
    """

    center: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor
    norm: Norm
    box: tuple[Tensor, Tensor]
    shape: tuple[int, ...]
    grid: Grid
    masked: bool

    @property
    def width(self) -> int:
        return self.center.shape[1]

    @cached_property
    def stride(self) -> Tensor:
        """How far one feature can move, which is the unit of an attack's steps."""
        if self.norm.is_count:
            return self.high - self.low
        return self.radius.minimum(self.box[1] - self.box[0]) if self.norm.is_box else self.radius

    def within(self, radius: Tensor) -> "Region":
        """The part of the region that lies inside a smaller radius."""
        radius = radius.minimum(self.radius)
        if not self.norm.is_box:
            return replace(self, radius=radius.floor() if self.norm.is_count else radius)
        reach = radius if self.grid.whole is None else radius.floor().where(self.grid.whole, radius)
        low, high = self.low.maximum(self.center - reach), self.high.minimum(self.center + reach)
        return replace(self, radius=radius, low=low, high=high)

    def enlarged(self, by: Tensor) -> "Region":
        """With `by` more radii for each row. The box and the mask stay."""
        radius = self.radius * (1 + by[:, None])
        if not self.norm.is_box:
            return replace(self, radius=radius)
        more = (radius - self.radius) * (self.low < self.high)
        low, high = (self.low - more).maximum(self.box[0]), (self.high + more).minimum(self.box[1])
        return replace(self, radius=radius, low=low.minimum(self.low), high=high.maximum(self.high))

    def along(self, gradient: Tensor) -> Tensor:
        """Where one step of full length leads."""
        if self.norm.is_box:
            return self._clamp(self.center + self.radius * gradient.sign())
        if self.norm.is_count:
            gradient = _FAR * L2.unit(gradient * self.stride)
            return self.project(self.center + self.stride * gradient)
        return self.project(self.center + self.radius * L2.unit(gradient))

    def shrunk(self, points: Tensor, scale: Tensor) -> Tensor:
        """Points whose distance is `scale` times that of `points`."""
        if not self.norm.is_count:
            return self.center.lerp(points, scale)
        return self.within(scale * self.norm.size(points - self.center)).project(points)

    def clip(self, points: Tensor) -> Tensor:
        """Shrink into the ball, then cut to the box, as the published attacks do."""
        if self.norm.is_box:
            return self.project(points)
        move = points - self.center
        if (factor := self.norm.rescaling(move, self.radius)) is None:
            return self.project(points)
        return self._clamp(self.center.addcmul(move, factor))

    def project(self, points: Tensor) -> Tensor:
        """The nearest allowed points. Unlike `clip`, this loses no radius to the box."""
        allowed = self._clamp(self.grid.relaxed(points, self.low, self.high))
        if self.norm.is_box:
            return allowed
        move, room = points - self.center, (allowed - self.center).abs_()
        if self.norm.is_count:  # in units of each feature's range, which may differ widely
            unit = self.stride.clamp_min(torch.finfo(move.dtype).tiny)
            length = (move.abs().maximum(room) / unit).clamp_max(_FAR)
            kept = self.norm.shorten(length, room / unit, self.radius)
            return allowed.where(kept > 0, self.center)
        length = self.norm.shorten(move.abs(), room, self.radius)
        return self._clamp(self.center + length.copysign_(move))

    def holds(self, points: Tensor) -> Tensor:
        """Which rows are allowed, in working precision. `Threat.admits` has the last word."""
        inside = (self._clamp(points) - points).abs_().amax(1) == 0
        if self.norm.is_box:
            return inside
        distance = self.norm.size(points - self.center)
        return inside & (distance <= self.radius * (1 + SLACK / 2))[:, 0]

    def snap(self, points: Tensor) -> Tensor:
        """Allowed points of the grid, close to `points`."""
        snapped = self._clamp(self.grid.nearest(self.grid.relaxed(points, self.low, self.high)))
        if self.norm.is_box:
            return snapped
        if self.norm.is_count:
            return snapped.where(snapped != self.grid.nearest(self.center), self.center)
        if self.grid.whole is not None:
            return self._snap_whole(self._clamp(points), snapped, self.grid.whole)
        # Rounding can push a point out of the ball: find the longest move for which it does not.
        fits = self.holds(snapped)[:, None]
        snapped, scale = snapped.where(fits, self.center), fits.to(points.dtype)
        for halving in range(1, _SHRINK_PASSES + 1):
            longer = (scale + 0.5**halving).clamp_max(1)
            trial = self._clamp(self.grid.nearest(self.center.lerp(points, longer)))
            fits = self.holds(trial)[:, None]
            snapped, scale = trial.where(fits, snapped), longer.where(fits, scale)
        return snapped

    def _snap_whole(self, points: Tensor, nearest: Tensor, whole: Tensor) -> Tensor:
        """Whole features keep their share of the radius if they can, and others get the rest."""
        settled = (nearest == points).all(1, keepdim=True) & self.holds(points)[:, None]
        if surely(settled, torch.clone):
            return points
        size, move = self.norm.size, points - self.center
        wanted, other = move * whole, move * ~whole
        full = self.radius / (1 - SLACK) * (1 + SLACK / 16)  # whole steps have no rounding error
        share = (size(wanted) * (1 + 2 * SLACK)).maximum(size((nearest - self.center) * whole))
        share, steps, octave = share.minimum(full), torch.zeros_like(move), 0 * share - _OCTAVES
        for halving in range(_SHRINK_PASSES):
            higher = octave + _OCTAVES * 0.5**halving
            trial = self._clamp(self.center + (wanted * higher.exp2()).round()) - self.center
            fits = size(trial * whole) <= share
            steps, octave = (trial * whole).where(fits, steps), higher.where(fits, octave)
        had, has = (self.norm.remainder(self.radius, size(part)) for part in (wanted, steps))
        rest = self.center + other * (has / had).where(had > 0, 1)
        snapped = self._clamp(self.grid.nearest(replace(self, radius=has).project(rest) + steps))
        return points.where(settled, snapped)

    def _clamp(self, points: Tensor) -> Tensor:
        return points.clamp(self.low, self.high)
