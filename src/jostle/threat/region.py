"""The points that a batch of jobs may visit."""

from dataclasses import dataclass

from torch import Tensor

from jostle.threat.grids import Grid
from jostle.threat.norms import Norm

SLACK = 4e-6
"""L2 and L1 regions give up this share of the radius, so that float32 rounding stays inside."""

_SHRINK_PASSES = 10


@dataclass(frozen=True)
class Region:
    """A ball cut by a box, one flat row per job.

    `low` and `high` bound each coordinate. They hold the box and the mask, and under L∞ the ball
    too. `radius` is a column, or under L∞ may have one value per coordinate.
    """

    center: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor
    norm: Norm
    bounds: tuple[float, float]
    shape: tuple[int, ...]
    grid: Grid
    masked: bool

    @property
    def width(self) -> int:
        return self.center.shape[1]

    def clip(self, points: Tensor) -> Tensor:
        """Shrink into the ball, then cut to the box, as the published attacks do."""
        if self.norm.is_box:
            return self._clamp(points)
        move = points - self.center
        if (factor := self.norm.rescaling(move, self.radius)) is None:
            return self.project(points)
        return self._clamp(self.center.addcmul(move, factor))

    def project(self, points: Tensor) -> Tensor:
        """The nearest allowed points. Unlike `clip`, this loses no radius to the box."""
        if self.norm.is_box:
            return self._clamp(points)
        move = points - self.center
        room = (self._clamp(points) - self.center).abs_()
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
        snapped = self._clamp(self.grid.nearest(points))
        if self.norm.is_box:
            return snapped
        # Rounding can push a point out of the ball: find the longest move for which it does not.
        fits = self.holds(snapped)[:, None]
        snapped, scale = snapped.where(fits, self.center), fits.to(points.dtype)
        for halving in range(1, _SHRINK_PASSES + 1):
            longer = (scale + 0.5**halving).clamp_max(1)
            trial = self._clamp(self.grid.nearest(self.center.lerp(points, longer)))
            fits = self.holds(trial)[:, None]
            snapped, scale = trial.where(fits, snapped), longer.where(fits, scale)
        return snapped

    def _clamp(self, points: Tensor) -> Tensor:
        return points.clamp(self.low, self.high)
