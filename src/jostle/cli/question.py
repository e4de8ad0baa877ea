"""The flags of `jostle evaluate` that say what the attacker wants and may do."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from jostle.cli.options import number
from jostle.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from jostle.cli.sources import Loaded
    from jostle.threat import Threat


def read_flags(flags: SimpleNamespace) -> None:
    """Take the forms of --eps and --bounds that name columns or a file out of the plain numbers."""
    flags.eps_by_column = flags.feature_bounds = None
    if flags.eps is None and flags.patch is None and not flags.smallest:
        raise InputError("Give the radius, such as --eps 8/255, or else --patch or --smallest.")
    if flags.eps is None and flags.smallest and flags.fail_under is not None:
        raise InputError("--fail-under tests the figure at one radius. Give that as --eps.")
    if flags.fixed and flags.mask:
        raise InputError("--fixed and --mask both say what may change. Give one of them.")
    if "=" in (flags.eps or ""):
        radii = _by_column("--eps", flags.eps, "age=2,income=5000")
        flags.eps, flags.eps_by_column = None, {c: number("--eps", v) for c, v in radii.items()}
    if flags.bounds.lower().endswith(".npy"):
        flags.bounds, flags.feature_bounds = "0,1", Path(flags.bounds)
    elif "=" in flags.bounds:
        ranges = _by_column("--bounds", flags.bounds, "age=18:90,income=0:inf")
        flags.bounds, flags.feature_bounds = "0,1", {c: _range(v) for c, v in ranges.items()}
    if flags.patch is not None:
        if not (sides := re.fullmatch(r"\s*(\d+)\s*(?:[x×,]\s*(\d+))?\s*", flags.patch.lower())):
            raise InputError(f"--patch takes a size such as 5 or 3x8, not {flags.patch!r}.")
        flags.patch = int(sides[1]), int(sides[2] or sides[1])


def threat_of(flags: SimpleNamespace, loaded: "Loaded") -> "Threat":
    from jostle.data.question import read_goal
    from jostle.data.tensor_files import read_array
    from jostle.threat import Threat

    data, targets, bounds = loaded.data, flags.targets, flags.feature_bounds or flags.bounds

    def of_chosen(array: "Tensor", axis: int = 0) -> "Tensor":
        """A file may have a row for every sample, also for those that the flags left out."""
        by_sample = array.shape[axis : axis + 1] == (loaded.total,)
        if data.origin is None or not by_sample or array.shape[axis:] == data.shape[1:]:
            return array
        return array.index_select(axis, data.origin)

    mask = flags.mask and of_chosen(read_array(flags.mask, "a mask of 0 and 1"))
    if isinstance(bounds, Path):
        bounds = of_chosen(read_array(bounds, "the lower and the upper bounds, stacked"), 1)
    if targets is not None and targets.lower().endswith(".npy"):
        targets = of_chosen(read_array(Path(targets), "a target class for each sample"))
    return Threat.build(
        data.shape,
        flags.eps_by_column or flags.eps,
        flags.norm,
        bounds,
        dict.fromkeys(listed(flags.fixed), False) or mask,
        flags.eight_bit,
        integer=True if flags.integer == "all" else listed(flags.integer) or None,
        patch=flags.patch,
        goal=read_goal(targets, listed(flags.reject), data),
        feature_names=data.feature_names,
        may_be_unlimited=flags.smallest,
    )


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def _by_column(flag: str, text: str, example: str) -> dict[str, Any]:
    pairs = [part.rpartition("=") for part in listed(text)]
    if not all(column for column, _, _ in pairs):
        raise InputError(f"By column, {flag} takes a list such as {example}, not {text!r}.")
    return {column.strip(): value for column, _, value in pairs}


def _range(text: str) -> tuple[float | None, ...]:
    if len(ends := text.split(":")) != 2:
        raise InputError(f"--bounds takes a column's range as 18:90 or 0:inf, not {text!r}.")
    return tuple(number("--bounds", end) if end.strip() else None for end in ends)
