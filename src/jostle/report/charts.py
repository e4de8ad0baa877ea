"""Robust accuracy against work and against radius, as SVG that takes the page's colours."""

import io
import re

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from jostle.report import curves, wording
from jostle.report import lines as lines_
from jostle.results.measurement import Measurement

# Stand-ins for the style sheet's variables, which follow the reader's light or dark mode.
_ACCENT, _MUTED, _RULE = "#010101", "#020202", "#030303"
_VARIABLES = {_ACCENT: "var(--accent)", _MUTED: "var(--muted)", _RULE: "var(--rule)"}

_FONT_SIZE = 9.5


def work_chart(result: Measurement) -> Markup:
    axes = _axes("forward and backward passes")
    lines_.work_line(axes, result, color=_ACCENT, clip_on=False)
    axes.set_xlim(0, max(1, *(milestone.passes for milestone in result.history)) * 1.03)
    _scale_shares(axes, max(curves.unattacked(result), result.interval[1]))
    return _svg(axes, "work")


def radius_chart(result: Measurement) -> Markup:
    settings, points = result.settings, curves.known_points(result)
    axes, searched = _axes(wording.radius_label(settings)), not settings.get("smallest")
    draw = lines_.searched_radii if searched else lines_.whole_curve
    draw(axes, points, color=_ACCENT, clip_on=False)
    lines_.mark_radii(axes, [point.eps for point in points], settings, searched)
    _scale_shares(axes, max(point.interval[1] for point in points))
    return _svg(axes, "radius")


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
    lines_.mark_shares(axes, highest)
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
