"""Robust accuracy against work and against radius, as SVG that takes the page's colours."""

import io
import re

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from jostle.report import wording
from jostle.results.result import CurvePoint, Result
from jostle.results.statistics import wilson_interval

# Stand-ins for the style sheet's variables, which follow the reader's light or dark mode.
_ACCENT, _MUTED, _RULE = "#010101", "#020202", "#030303"
_VARIABLES = {_ACCENT: "var(--accent)", _MUTED: "var(--muted)", _RULE: "var(--rule)"}

_FONT_SIZE = 9.5
_LEAST_TICK_GAP = 0.16  # of the axis: room for a label such as 16/255


def known_points(result: Result) -> list[CurvePoint]:
    """The curve, from radius 0, where robust accuracy is the clean accuracy."""
    if not result.curve or result.curve[0].eps == 0:
        return list(result.curve)
    correct = result.count - result.verdicts.count("misclassified")
    clean = CurvePoint(0.0, result.clean_accuracy, wilson_interval(correct, result.count))
    return [clean, *result.curve]


def work_chart(result: Result) -> Markup:
    passes = [0, *(milestone.passes for milestone in result.history)]
    shares = [result.clean_accuracy, *(milestone.robust_accuracy for milestone in result.history)]
    axes = _axes("forward and backward passes")
    axes.axhspan(*result.interval, color=_ACCENT, alpha=0.12, linewidth=0)
    axes.plot(passes, shares, "o-", color=_ACCENT, linewidth=1.5, markersize=3.5, clip_on=False)
    axes.set_xlim(0, max(1, passes[-1]) * 1.03)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
    _scale_shares(axes, max(result.clean_accuracy, result.interval[1]))
    return _svg(axes, "work")


def radius_chart(result: Result) -> Markup:
    points = known_points(result)
    radii, shares = [point.eps for point in points], [point.robust_accuracy for point in points]
    lows, highs = zip(*(point.interval for point in points), strict=True)
    axes = _axes(f"radius ({result.settings['norm']})")
    axes.vlines(radii, lows, highs, color=_ACCENT, alpha=0.25, linewidth=5)
    line = "-" if len(result.curve) > 1 else ""  # two points say nothing of the way between them
    axes.plot(radii, shares, f"o{line}", color=_ACCENT, linewidth=1.5, markersize=4, clip_on=False)
    axes.set_xlim(-0.04 * radii[-1], 1.04 * radii[-1])
    ticks = _spaced(radii)
    axes.set_xticks(ticks, [wording.radius(tick) for tick in ticks])
    _scale_shares(axes, max(highs))
    return _svg(axes, "radius")


def _spaced(radii: list[float]) -> list[float]:
    """Those of the ascending `radii` whose labels do not collide. Both ends stay."""
    gap, kept = _LEAST_TICK_GAP * radii[-1], [radii[0]]
    for radius in radii[1:-1]:
        if min(radius - kept[-1], radii[-1] - radius) >= gap:
            kept.append(radius)
    return [*kept, radii[-1]]


def _axes(label: str) -> Axes:
    figure = Figure(figsize=(4.4, 2.8), frameon=False)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.115, 0.17, 0.84, 0.79), frameon=False)
    axes.set_xlabel(label, color=_MUTED, size=_FONT_SIZE, parse_math=False, labelpad=6)
    axes.tick_params(length=0, pad=5, labelcolor=_MUTED, labelsize=_FONT_SIZE)
    axes.grid(visible=False)
    axes.grid(axis="y", color=_RULE, linewidth=0.8, linestyle="-")
    axes.set_axisbelow(True)
    return axes


def _scale_shares(axes: Axes, highest: float) -> None:
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, max(highest, 0.05))
    axes.set_yticks(ticks)
    axes.set_ylim(0, ticks[-1])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for line in axes.get_ygridlines():
        line.set_clip_on(False)


def _svg(axes: Axes, name: str) -> Markup:
    figure, file = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    for text in (axes.xaxis.label, *axes.get_xticklabels(), *axes.get_yticklabels()):
        text.set_usetex(False)  # whatever the caller's own plots use
    # Not savefig, which the caller's settings could crop or give a background.
    FigureCanvasSVG(figure).print_svg(  # type: ignore[no-untyped-call]
        file, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = file.getvalue()
    svg = re.sub(r'(\bid="|href="#|url\(#)', rf"\1{name}-", svg[svg.index("<svg") :])
    for colour, variable in _VARIABLES.items():
        svg = svg.replace(colour, variable)
    return Markup(svg)
