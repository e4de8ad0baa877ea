"""A threat model for a whole data set, and the exact check of a candidate against it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from jostle.devices import send, surely
from jostle.errors import InputError
from jostle.threat.arguments import check_radius, per_sample, read_bounds, read_mask
from jostle.threat.grids import EightBit, Floats, Grid
from jostle.threat.norms import Norm, parse_norm
from jostle.threat.region import SLACK, Region

_BOX_TOLERANCE = 1e-6  # of the box's size: resizing and colour conversion leave such crumbs
_LEVEL_TOLERANCE = 1e-5
_ROUNDING = 1e-4  # of the radius


@dataclass(frozen=True)
class Threat:
    """`eps` (float64) and `mask` have shape (1 or samples, 1 or features), on the CPU."""

    norm: Norm
    eps: Tensor
    bounds: tuple[float, float]
    mask: Tensor | None = None
    eight_bit: bool = False

    @classmethod
    def build(
        cls,
        shape: tuple[int, ...],
        eps: Any,
        norm: str | Norm = "Linf",
        bounds: Any = (0.0, 1.0),
        mask: Any = None,
        eight_bit: bool = False,
    ) -> Self:
        """Check a caller's arguments against the `shape` of the whole data set."""
        kind, box = parse_norm(norm), read_bounds(bounds)
        radii = per_sample("eps", eps, shape)
        check_radius(radii, kind, box, math.prod(shape[1:]))
        if eight_bit and math.isinf(box[1] - box[0]):
            raise InputError("8-bit examples need finite bounds, such as (0, 1).")
        return cls(kind, radii, box, None if mask is None else read_mask(mask, shape), eight_bit)

    def at(self, eps: float) -> Self:
        """The same threat with another radius, which may cover the whole box."""
        return replace(self, eps=torch.tensor([[eps]], dtype=torch.float64))

    def of(self, samples: Tensor) -> Self:
        """The threat of a part of the data set."""
        eps, mask = (t if t is None or len(t) == 1 else t[samples] for t in (self.eps, self.mask))
        return replace(self, eps=eps, mask=mask)  # type: ignore[arg-type]

    def check_inputs(self, x: Tensor) -> None:
        """Refuse clean inputs that do not lie in the box."""
        least, most = (float(value) for value in x.aminmax())
        if not math.isfinite(least) or not math.isfinite(most):
            raise InputError("The inputs hold NaN or infinite values. Remove or fill them.")
        low, high = self.bounds
        rounding = max(_BOX_TOLERANCE, torch.finfo(x.dtype).eps / 2)
        tolerance = rounding * max([1.0, *(abs(end) for end in self.bounds if math.isfinite(end))])
        if least < low - tolerance or most > high + tolerance:
            raise InputError(
                f"The inputs span [{least:.4g}, {most:.4g}], outside the bounds "
                f"[{low:g}, {high:g}]. {_cure_for_range(least, most)}"
            )
        if self.eight_bit:
            error = (self._grid(x).exact(x) - x).abs().max()
            if error > _LEVEL_TOLERANCE * (high - low):
                raise InputError(
                    "8-bit examples need clean inputs that are 8-bit images themselves. Round "
                    "them to 256 levels in float32, or leave out the 8-bit option."
                )

    def around(self, x: Tensor, samples: Tensor) -> Region:
        """The region of the inputs `x`, which are the rows `samples` of the data set."""
        grid, flat = self._grid(x), x.flatten(1)
        center = flat.to(torch.promote_types(x.dtype, torch.float32))
        eps = _rows_of(self.eps, samples, x.device)
        low, high = (flat.new_full((1, 1), end, dtype=torch.float64) for end in self.bounds)
        if self.norm.is_box:
            exact = grid.exact(flat)
            low, high = torch.maximum(exact - eps, low), torch.minimum(exact + eps, high)
        else:
            eps = eps * (1 - SLACK)
        # In float32, x + eps often rounds to a value outside the ball: round inward.
        low, high = grid.round_toward(low, 1).to(center), grid.round_toward(high, -1).to(center)
        if self.mask is None and surely((high - low).amin(), lambda room: room >= 0):
            low, high = low.expand_as(center).contiguous(), high.expand_as(center).contiguous()
        else:
            free = low <= high
            if self.mask is not None:
                free = free & _rows_of(self.mask, samples, x.device)
            low, high = low.where(free, center), high.where(free, center)
        radius, shape, masked = eps.to(center), x.shape[1:], self.mask is not None
        return Region(center, radius, low, high, self.norm, self.bounds, shape, grid, masked)

    def distance(self, x: Tensor, candidates: Tensor) -> Tensor:
        """The norm of each perturbation, in float64."""
        return self.norm.size(self._move(x, candidates))[:, 0]

    def admits(self, x: Tensor, candidates: Tensor, samples: Tensor) -> Tensor:
        """Which candidates obey ball, box, mask and grid. It trusts nothing from `around`."""
        grid, move = self._grid(x), self._move(x, candidates)
        eps = _rows_of(self.eps, samples, x.device)
        reach = move.abs() if self.norm.is_box else self.norm.size(move)
        values = candidates.flatten(1).double()
        allowed = (values >= self.bounds[0]) & (values <= self.bounds[1])
        allowed &= (grid.exact(values) - values).abs() <= _LEVEL_TOLERANCE * values.abs().add(1)
        if self.mask is not None:
            allowed &= _rows_of(self.mask, samples, x.device)
        return (reach <= eps + grid.excess(eps)).all(1) & (allowed | (move == 0)).all(1)

    def drawn_in(self, x: Tensor, candidates: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates in the type of `x`, and which of them the threat admits.

        Other tools compute x + eps in float32, which often leaves the ball by a rounding error.
        Such candidates are projected back, and those between two levels of the grid are rounded.
        """
        region, flat = self.around(x, samples), candidates.flatten(1)
        projected = region.project(flat.to(region.center).nan_to_num(0, 0, 0))
        ulps = max(4 * torch.finfo(x.dtype).eps, torch.finfo(flat.dtype).eps) * projected.abs()
        excess = ((projected - flat).abs() - ulps).relu()
        excess = excess if self.norm.is_box else self.norm.size(excess)
        close = (excess <= _ROUNDING * region.radius).all(1)
        given = candidates.to(x.dtype)
        admitted = self.admits(x, given, samples)
        snapped = region.snap(projected).to(x.dtype)
        return given.flatten(1).where(admitted[:, None], snapped).view(x.shape), admitted | close

    def _move(self, x: Tensor, candidates: Tensor) -> Tensor:
        grid = self._grid(x)
        return grid.exact(candidates.flatten(1)) - grid.exact(x.flatten(1))

    def _grid(self, x: Tensor) -> Grid:
        return EightBit(self.bounds) if self.eight_bit else Floats(x.dtype)


def _rows_of(table: Tensor, samples: Tensor, device: torch.device) -> Tensor:
    rows = table if len(table) == 1 else table[samples.cpu()]
    return send(rows, device).expand(len(samples), -1)


def _cure_for_range(least: float, most: float) -> str:
    other = "If that is their true range, give it as bounds."
    if least >= 0 and 16 < most <= 255:
        return f"They look like 0–255 images: divide them by 255. {other}"
    if -16 < least < 0 < most < 16:
        return (
            "They look normalised: pass raw inputs and let the model normalise them (or give "
            f"mean and std), so that eps is in raw units. {other}"
        )
    return other
