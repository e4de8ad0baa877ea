"""Which points of accuracy against radius a report shows."""

import math
from collections.abc import Mapping
from typing import Any

from jostle.report import wording
from jostle.results.measurement import CurvePoint, Measurement
from jostle.results.statistics import wilson_interval

_MOST_STEPS = 6


def unattacked(result: Measurement) -> float:
    """The figure without an attack. With a target or a reject class, it is no clean accuracy."""
    return (result.judged - result.verdicts.count("misclassified")) / result.judged


def known_points(result: Measurement) -> list[CurvePoint]:
    """The curve from radius 0, where nothing is attacked. A patch, or several radii, give none."""
    eps, points = result.settings["eps"], list(result.curve)
    if "patch" in result.settings or isinstance(eps, str):
        return []
    if not points or points[0].eps > 0:
        points.insert(0, _point(result, 0.0, unattacked(result)))
    return points


def has_curve(result: Measurement) -> bool:
    return len(known_points(result)) > 1


def listed_points(result: Measurement) -> list[CurvePoint]:
    """The points for a table. A curve with a step for each sample is read at round radii."""
    settings, points = result.settings, known_points(result)
    if not settings.get("smallest") or len(points) < 2:
        return points
    last = points[-1].eps
    radii = settings["radii"] or round_radii(last, settings, _MOST_STEPS)
    if settings["eps"] is not None:
        radii = [*(radius for radius in radii if radius < last * (1 - 1e-6)), last]
    return [_point(result, radius, result.accuracy_at(radius)) for radius in radii]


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
