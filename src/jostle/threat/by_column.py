"""What a threat allows in each column of a table, as plain data for a result's settings."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from jostle.threat.spec import Threat

_MOST_LISTED = 8


def column_settings(
    threat: Threat, shape: tuple[int, ...], names: Sequence[str] | None
) -> dict[str, Any]:
    """List the rules of the columns, except those that differ by sample or are too many to read."""
    if len(shape) != 2:
        return {}
    columns = names or [f"feature {place}" for place in range(shape[1])]
    groups = [-1] * shape[1] if threat.one_hot is None else threat.one_hot[0].tolist()

    def row(table: Tensor | None) -> dict[str, Any]:
        if table is None or len(table) > 1:
            return {}
        values = zip(columns, table[0].expand(shape[1]).tolist(), groups, strict=True)
        return {name: value for name, value, group in values if group < 0}

    fixed = [name for name, free in row(threat.mask).items() if not free]
    radii = row(threat.eps) if threat.eps.numel() > 1 else {}
    low, high = ({}, {}) if threat.has_one_range else (row(threat.low), row(threat.high))
    ranges = {
        name: [end if math.isfinite(end) else None for end in (low[name], high[name])]
        for name in low
        if name in high and name not in fixed
    }
    found = {
        "fixed_columns": fixed,
        "integer_columns": [name for name, whole in row(threat.integer).items() if whole],
        "column_radii": {name: eps for name, eps in radii.items() if eps and name not in fixed},
        "column_bounds": {name: ends for name, ends in ranges.items() if ends != [None, None]},
    }
    return {key: value for key, value in found.items() if 0 < len(value) <= _MOST_LISTED}
