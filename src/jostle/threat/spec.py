"""A threat model for a whole data set, and the exact check of a candidate against it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from jostle.criteria import Criterion
from jostle.devices import send, surely, with_float64
from jostle.errors import InputError
from jostle.threat import arguments
from jostle.threat.categories import Categories, CategoryCount, OneHot, read_groups
from jostle.threat.columns import Columns
from jostle.threat.criterion_goal import CriterionGoal
from jostle.threat.goals import MISCLASSIFICATION, Goal, goal_for
from jostle.threat.grids import LEVEL_TOLERANCE, EightBit, Grid, WholeNumbers
from jostle.threat.norms import LINF, Norm, PatchNorm, parse_norm
from jostle.threat.region import SLACK, Region

_BOX_TOLERANCE = 1e-6  # of the box's size: resizing and colour conversion leave such crumbs
_ROUNDING = 1e-4  # of the radius
_NO_LIMIT = 1e15  # a radius whose square still fits in float32
_BOUNDS_BY_COLUMN = (
    "Give the range of each column, as in bounds={'age': (18, 90)} or --bounds age=18:90. "
    "Columns that are not named then have no bounds."
)


@dataclass(frozen=True)
class Threat:
    """Its tables have the shape (1 or samples, 1 or features), and lie on the CPU.

    Attributes:
        eps, low, high: The radius and the box, in float64.
        mask, integer: Mark the features that may change, and those that stay whole numbers.
        one_hot: The number of each column's group, or −1.
        unlimited: No radius was given, so `eps` covers the whole box.
    """

    norm: Norm
    eps: Tensor
    low: Tensor
    high: Tensor
    mask: Tensor | None = None
    integer: Tensor | None = None
    eight_bit: bool = False
    goal: Goal = MISCLASSIFICATION
    unlimited: bool = False
    feature_names: Sequence[str] | None = None
    one_hot: Tensor | None = None

    @classmethod
    def build(
        cls,
        shape: tuple[int, ...],
        eps: Any,
        norm: str | Norm = "Linf",
        bounds: Any = (0.0, 1.0),
        mask: Any = None,
        eight_bit: bool = False,
        *,
        integer: Any = None,
        one_hot: Any = None,
        patch: Any = None,
        goal: Goal = MISCLASSIFICATION,
        feature_names: Sequence[str] | None = None,
        boolean_columns: Sequence[int] = (),
        may_be_unlimited: bool = False,
    ) -> Self:
        """Check a caller's arguments against the `shape` of the whole data set."""
        kind, columns = parse_norm(norm), Columns(tuple(shape[1:]), feature_names)
        if patch is not None:
            if eps is not None or kind is not LINF:
                raise InputError(
                    "A patch may take any value in the box, so it cannot be combined with eps or "
                    "norm. Leave them out, or give a mask for a bounded change at a fixed place."
                )
            kind, eps = PatchNorm(sides := arguments.read_patch(patch)), math.prod(sides)
        if eps is None and not may_be_unlimited:
            raise InputError("Give the radius as eps, such as 8/255, or the size of a patch.")
        if isinstance(eps, Mapping):
            eps = columns.spread("eps", eps, 0)
        low, high = arguments.read_limits(bounds, shape, columns)
        whole = arguments.read_integer(False if integer is None else integer, shape, columns)
        radius = arguments.per_sample("eps", 0 if eps is None else eps, shape)
        groups = None if one_hot is None or not len(one_hot) else read_groups(one_hot, columns)
        if groups is not None and kind.is_box:  # a change of category moves two columns by 1
            radius = radius.where(groups < 0, 1)
        if boolean_columns or groups is not None:  # whole numbers from 0 to 1
            flags = torch.isin(torch.arange(shape[1]), torch.tensor(boolean_columns))[None]
            flags = flags if groups is None else flags | (groups >= 0)
            whole = whole | flags
            if (low < 0).any() or (high > 1).any():
                low, high = low.clamp(0, 1).where(flags, low), high.clamp(0, 1).where(flags, high)
        threat = cls(
            _norm_for(kind, columns.shape, groups),
            radius,
            low,
            high,
            None if mask is None else arguments.read_features("mask", mask, shape, columns),
            whole if whole.any() else None,
            eight_bit,
            goal,
            unlimited=eps is None,
            feature_names=feature_names,
            one_hot=groups,
        )
        threat._refuse_combinations()
        whole_box = threat.whole_box(math.prod(shape[1:]))
        if eps is None:
            return threat.at(min(whole_box, _NO_LIMIT))
        # Where the attacker is confined in another way, the whole box is a fair radius.
        confined = (threat.mask is not None and not threat.mask.all()) or threat.integer is not None
        arguments.check_radius(threat.eps, threat.norm, None if confined else whole_box)
        return threat

    @classmethod
    def restored(
        cls,
        shape: tuple[int, ...],
        settings: Mapping[str, Any],
        tables: Mapping[str, Tensor],
        criterion: Criterion | None = None,
    ) -> Self:
        """Rebuild a threat from what its `settings` and `tables` returned."""
        goal = goal_for(tables.get("targets"), tuple(settings.get("reject", ())))
        patch, (lowest, highest) = settings.get("patch"), settings["bounds"]
        norm = PatchNorm(tuple(patch)) if patch else parse_norm(settings["norm"])
        ends = (-math.inf if lowest is None else lowest, math.inf if highest is None else highest)
        low, high = torch.tensor(ends, dtype=torch.float64).view(2, 1, 1)
        return cls(
            _norm_for(norm, tuple(shape[1:]), tables.get("one_hot")),
            tables["eps"],
            tables.get("low", low),
            tables.get("high", high),
            tables.get("mask"),
            tables.get("integer"),
            settings["eight_bit"],
            goal if criterion is None else CriterionGoal(criterion=criterion),
            settings["eps"] is None,
            one_hot=tables.get("one_hot"),
        )

    def settings(self) -> dict[str, Any]:
        """The threat as plain data, without its tables."""
        eps = float(self.eps) if self.eps.numel() == 1 else "per sample or feature"
        rare = {"feature_bounds": not self.has_one_range, "integer": self.integer is not None}
        return {
            "eps": None if self.unlimited else eps,
            **self.norm.settings(),
            "bounds": [end if math.isfinite(end) else None for end in self.bounds],
            "mask": self.mask is not None,
            "eight_bit": self.eight_bit,
            **{name: True for name, used in rare.items() if used},
            **({} if self.one_hot is None else {"one_hot": int(self.one_hot.max()) + 1}),
            **self.goal.settings(),
        }

    def tables(self) -> dict[str, Tensor]:
        box = {} if self.has_one_range else {"low": self.low, "high": self.high}
        rare = {"mask": self.mask, "integer": self.integer, "targets": self.goal.aim}
        rare["one_hot"] = self.one_hot
        return {"eps": self.eps} | {name: t for name, t in rare.items() if t is not None} | box

    @property
    def bounds(self) -> tuple[float, float]:
        """The range that holds all valid values."""
        return float(self.low.min()), float(self.high.max())

    @property
    def has_one_range(self) -> bool:
        return self.low.numel() == self.high.numel() == 1

    @property
    def is_discrete(self) -> bool:
        return self.norm.is_count or self.integer is not None

    def free_features(self, features: int) -> int:
        """How many of an input's `features` may change in some sample."""
        width = self.high.amax(0) - self.low.amin(0)
        reach = width * self.eps.any() if self.norm.is_count else width.minimum(self.eps.amax(0))
        free = reach > 0
        if self.integer is not None:
            free = free & (~self.integer[0] | (reach >= 1))
        if self.eight_bit:
            free = free & (EightBit((0, float(width))).round_toward(reach, -1) > 0)
        return int((free if self.mask is None else free & self.mask.any(0)).expand(features).sum())

    def leaves_room(self) -> Tensor:
        """For all samples or for each, whether the radius and the mask let any feature change."""
        free = self.eps > 0
        return (free if self.mask is None else free & self.mask).any(1)

    def whole_box(self, features: int) -> float:
        """The radius from which any input could become any other."""
        if self.norm.is_count:
            return self.norm.diagonal(features)
        return float(self.norm.size((self.high - self.low).expand(-1, features)).max())

    def at(self, eps: float | Tensor) -> Self:
        """The same threat with another radius, or one for each sample. It may cover the box."""
        return replace(self, eps=torch.as_tensor(eps, dtype=torch.float64).view(-1, 1))

    def of(self, samples: Tensor) -> Self:
        """The threat of a part of the data set."""
        tables = {name: getattr(self, name) for name in ("eps", "low", "high", "mask")}
        rows = {name: t[samples] for name, t in tables.items() if t is not None and len(t) > 1}
        return replace(self, goal=self.goal.of(samples), **rows)

    def check_inputs(self, x: Tensor) -> None:
        """Refuse clean inputs that break the threat's rules. Tables need a row for each of `x`."""
        least, most = (float(value) for value in x.aminmax())
        if not math.isfinite(least) or not math.isfinite(most):
            raise InputError("The inputs hold NaN or infinite values. Remove or fill them.")
        low, high = self.bounds
        rounding = max(_BOX_TOLERANCE, torch.finfo(x.dtype).eps / 2)
        tolerance = rounding * max([1.0, *(abs(end) for end in (low, high) if math.isfinite(end))])
        if not self.has_one_range:
            values = x.flatten(1).cpu().double()
            outside = (values - values.clamp(self.low, self.high)).abs()
            self._refuse_any(
                outside > rounding * values.abs().clamp_min(1), values, "outside its bounds"
            )
        elif least < low - tolerance or most > high + tolerance:
            cure = _BOUNDS_BY_COLUMN if self.feature_names else _cure_for_range(least, most)
            raise InputError(
                f"The inputs span [{least:.4g}, {most:.4g}], outside the bounds "
                f"[{low:g}, {high:g}]. {cure}"
            )
        if self.integer is not None:
            values = x.flatten(1).cpu()
            self._refuse_any(self.integer & (values.frac() != 0), values, "no integer")
            if self._categories:
                fault = "in a one-hot group that has no single 1"
                self._refuse_any(~self._categories.are_valid(values), values, fault)
        if self.eight_bit:
            x = x.to(with_float64(x.device))
            error = (self._grid(x).exact(x) - x).abs().max()
            if error > LEVEL_TOLERANCE * (high - low):
                raise InputError(
                    "8-bit examples need clean inputs that are 8-bit images themselves. Round "
                    "them to 256 levels in float32, or leave out the 8-bit option."
                )

    def around(self, x: Tensor, samples: Tensor) -> Region:
        """The region of the inputs `x`, which are the rows `samples` of the data set."""
        grid, flat = self._grid(x), x.flatten(1)
        center = flat.to(torch.promote_types(x.dtype, torch.float32))
        eps, low, high = (_rows_of(t, samples, x.device) for t in (self.eps, self.low, self.high))

        def inward(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
            """In float32, x + eps often rounds to a value outside the ball."""
            return grid.round_toward(low, 1).to(center), grid.round_toward(high, -1).to(center)

        box = inward(low, high)
        if self.norm.is_box:
            exact = grid.exact(flat)
            low, high = inward(torch.maximum(exact - eps, low), torch.minimum(exact + eps, high))
        elif self.norm.is_count:  # to cut a clean value's crumb off would count as a change
            low, high = box[0].minimum(center), box[1].maximum(center)
        else:
            (low, high), eps = box, eps * (1 - SLACK)
        if self.mask is None and surely((high - low).amin(), lambda room: room >= 0):
            low, high = low.expand_as(center).contiguous(), high.expand_as(center).contiguous()
        else:
            free = low <= high
            if self.mask is not None:
                free = free & _rows_of(self.mask, samples, x.device)
            low, high = low.where(free, center), high.where(free, center)
        masked = self.mask is not None or self.integer is not None or not self.has_one_range
        return Region(center, eps.to(center), low, high, self.norm, box, x.shape[1:], grid, masked)

    def distance(self, x: Tensor, candidates: Tensor) -> Tensor:
        """The norm of each perturbation, in float64."""
        return self.norm.size(self._move(x, candidates))[:, 0]

    def admits(self, x: Tensor, candidates: Tensor, samples: Tensor) -> Tensor:
        """Which candidates obey ball, box, mask and grid. It trusts nothing from `around`."""
        grid, move = self._grid(x), self._move(x, candidates)
        eps, low, high = (_rows_of(t, samples, x.device) for t in (self.eps, self.low, self.high))
        reach = move.abs() if self.norm.is_box else self.norm.size(move)
        values = candidates.flatten(1).double()
        allowed = (values >= low) & (values <= high) & grid.contains(values)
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
        grid, place = self._grid(x), with_float64(x.device)
        return grid.exact(candidates.flatten(1).to(place)) - grid.exact(x.flatten(1).to(place))

    @cached_property
    def _categories(self) -> Categories | None:
        return None if self.one_hot is None else Categories(self.one_hot)

    def _grid(self, x: Tensor) -> Grid:
        if self.integer is not None:
            whole, groups = send(self.integer, x.device), self._categories
            return OneHot(x.dtype, whole, groups) if groups else WholeNumbers(x.dtype, whole)
        return EightBit(self.bounds) if self.eight_bit else Grid(x.dtype)

    def _refuse_combinations(self) -> None:
        endless = (self.high - self.low).isinf()
        if self.eight_bit and (self.integer is not None or not self.has_one_range):
            raise InputError(
                "8-bit examples cannot be combined with integer features or with bounds for each "
                "feature. Leave out the 8-bit option."
            )
        needs_lengths = self.unlimited or not self.norm.is_box
        if self._categories and needs_lengths and not self.norm.is_count:
            raise InputError(
                "A change of category has no length, so one_hot needs norm='Linf' with eps, or "
                "norm='L0', under which a group counts as one feature."
            )
        if self.eight_bit and endless.any():
            raise InputError("8-bit examples need finite bounds, such as (0, 1).")
        if self.norm.is_count and (endless if self.mask is None else endless & self.mask).any():
            raise InputError(
                f"Under {self.norm}, a feature may take any value in its bounds, so it cannot be "
                "combined with infinite ones. Give finite bounds for each feature that may change."
            )

    def _refuse_any(self, faulty: Tensor, values: Tensor, fault: str) -> None:
        if faulty.any():
            row, feature = faulty.nonzero()[0].tolist()
            names = self.feature_names
            name = f"The column {names[feature]!r}" if names else f"Feature {feature} (from 0)"
            raise InputError(
                f"{name} has the value {float(values[row, feature]):g} in a clean input, which is "
                f"{fault}. Correct the data or the description of the feature."
            )


def _norm_for(norm: Norm, shape: tuple[int, ...], groups: Tensor | None) -> Norm:
    if norm.is_count and groups is not None:
        return CategoryCount(Categories(groups))
    return norm.for_inputs(shape)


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
