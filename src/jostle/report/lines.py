"""The curves that the page, a notebook and a paper's figure share, drawn on any axes."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from jostle.report import curves, wording
from jostle.results.measurement import CurvePoint, Measurement

_LEAST_TICK_GAP = 0.16  # of the axis: room for a label such as 16/255
_MOST_TICK_STEPS = 5


def work_line(axes: Axes, result: Measurement, **style: Any) -> Line2D:
    passes = [0, *(milestone.passes for milestone in result.history)]
    shares = [curves.unattacked(result), *(step.robust_accuracy for step in result.history)]
    (line,) = axes.plot(passes, shares, "o-", linewidth=1.5, markersize=3.5, **style)
    axes.axhspan(*result.interval, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
    return line


def whole_curve(axes: Axes, points: Sequence[CurvePoint], **style: Any) -> Line2D:
    """A step at each sample's smallest perturbation, in a band of 95 % intervals."""
    radii, shares, lows, highs = _columns(points)
    (line,) = axes.plot(radii, shares, drawstyle="steps-post", linewidth=1.5, **style)
    colour = line.get_color()
    axes.fill_between(radii, lows, highs, step="post", color=colour, alpha=0.12, linewidth=0)
    return line


def searched_radii(axes: Axes, points: Sequence[CurvePoint], **style: Any) -> Line2D:
    radii, shares, lows, highs = _columns(points)
    style = {"marker": "o", "markersize": 4, **style}
    if len(points) <= 2:  # two points say nothing of the way between them
        style["linestyle"] = ""
    (line,) = axes.plot(radii, shares, linewidth=1.5, **style)
    axes.vlines(radii, lows, highs, color=line.get_color(), alpha=0.25, linewidth=5)
    return line


def mark_radii(
    axes: Axes, radii: Sequence[float], settings: Mapping[str, Any], searched: bool
) -> None:
    """Ticks at the ascending `radii` if they were `searched` one by one, and else at round ones."""
    levels = wording.levels(settings)
    ticks = _spaced(radii) if searched else curves.round_radii(radii[-1], levels, _MOST_TICK_STEPS)
    axes.set_xlim(-0.04 * radii[-1], 1.04 * radii[-1])
    axes.set_xticks(ticks, [wording.size(tick, settings) for tick in ticks])


def mark_shares(axes: Axes, highest: float) -> None:
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, max(highest, 0.05))
    axes.set_yticks(ticks)
    axes.set_ylim(0, ticks[-1])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _columns(points: Sequence[CurvePoint]) -> list[tuple[float, ...]]:
    return list(zip(*((p.eps, p.robust_accuracy, *p.interval) for p in points), strict=True))


def _spaced(radii: Sequence[float]) -> list[float]:
    """Those of the ascending `radii` whose labels do not collide. Both ends stay."""
    gap, kept = _LEAST_TICK_GAP * radii[-1], [radii[0]]
    for radius in radii[1:-1]:
        if min(radius - kept[-1], radii[-1] - radius) >= gap:
            kept.append(radius)
    return [*kept, radii[-1]]
