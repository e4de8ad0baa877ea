"""A result's figure by radius, by stage of the search and by class."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jostle.data.samples import Samples
from jostle.report import wording
from jostle.report.tables import Table, Value
from jostle.results.measurement import CurvePoint, Measurement
from jostle.results.statistics import wilson_interval

_MOST_STEPS = 6


def unattacked(result: Measurement) -> float:
    """The figure without an attack. With a target or a reject class, it is no clean accuracy."""
    return (result.judged - result.verdicts.count("misclassified")) / result.judged


def curve(result: Measurement) -> list[CurvePoint]:
    """The figure from radius 0 on. A patch, or a radius for each sample or feature, gives none."""
    if "patch" in result.settings or isinstance(result.settings["eps"], str):
        return []
    points = [point for point in result.curve if point.eps > 0]
    return [_point(result, 0.0, unattacked(result)), *points] if points else []


def by_radius(result: Measurement) -> Table | None:
    """The curve as a table. One with a step for each sample is read at round radii."""
    settings, points = result.settings, curve(result)
    if not points:
        return None
    if settings.get("smallest"):
        last = points[-1].eps
        radii = settings["radii"] or round_radii(last, settings, _MOST_STEPS)
        if settings["eps"] is not None:
            radii = [*(radius for radius in radii if radius < last * (1 - 1e-6)), last]
        points = [_point(result, radius, result.accuracy_at(radius)) for radius in radii]
    rows = [
        (wording.size(p.eps, settings), _share(p.robust_accuracy), wording.span(p.interval))
        for p in points
    ]
    return Table("", ["eps", result.question, "95 % interval"], rows)


def by_stage(result: Measurement) -> Table:
    rows = [(m.stage, Value(m.passes, spec=","), _share(m.robust_accuracy)) for m in result.history]
    return Table("", ["stage", "passes", result.question], rows)


def by_class(result: Measurement, data: Samples | None) -> list[tuple[str, Measurement]]:
    """Each class's name and its part of the result: the weakest first, and then the largest."""
    if "criterion" in result.settings:
        return []
    members = defaultdict(list)
    for index, label in enumerate(result.labels.tolist()):
        if result.verdicts[index] != "left-out":
            members[label].append(index)
    parts = {label: _part(result, indices) for label, indices in members.items()}
    figure = "median_distance" if wording.only_distances(result.settings) else "robust_accuracy"
    order = sorted(parts, key=lambda c: (getattr(parts[c], figure), -parts[c].count, c))
    return [(class_name(result, data, label), parts[label]) for label in order]


def class_name(result: Measurement, data: Samples | None, label: int) -> str:
    """Name a class, also one that the model predicts and the data has no name for."""
    names = data.class_names if data is not None else None
    known = names is not None and 0 <= label < len(names) and str(names[label])
    return known or f"class {wording.named(result.settings, label)}"


def round_radii(largest: float, settings: Mapping[str, Any], most: int) -> list[float]:
    """Radii from 0 to about `largest` in at most `most` steps, in whole pixels or grey levels."""
    levels = wording.denominator(settings)
    scale = levels or 1
    least = largest * scale / most
    least = max(least, 1) if levels == 1 else least
    power = 10 ** math.floor(math.log10(least))
    factors = (1, 2, 4, 8, 16) if levels == 255 and power == 1 else (1, 2, 5, 10)
    step = next(factor * power for factor in factors if factor * power >= least * (1 - 1e-6))
    return [i * step / scale for i in range(int(largest * scale / step + 1e-6) + 1)]


def _point(result: Measurement, radius: float, share: float) -> CurvePoint:
    return CurvePoint(radius, share, wilson_interval(round(share * result.judged), result.judged))


def _part(result: Measurement, indices: list[int]) -> Measurement:
    own = {name: getattr(result, name)[indices] for name in ("distances", "labels", "predictions")}
    return replace(result, verdicts=tuple(result.verdicts[index] for index in indices), **own)


def _share(share: float) -> Value:
    return Value(share, spec=".2%")
