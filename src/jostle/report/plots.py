"""Figures of results. They follow the matplotlib settings that are in force."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from jostle.errors import InputError, require_choice
from jostle.report import classes, curves, wording
from jostle.report.drawing import file_of, panels
from jostle.report.runs import Run, by_model, grouped
from jostle.results.measurement import CurvePoint, Measurement

_PANELS_IN_A_ROW = 3
_MOST_CLASSES = 20
_MOST_TICK_STEPS = 5
_MARKERS, _DASHES = "osD^vPX", ("-", "--", "-.", ":")  # for print in black and white
_NO_CURVE = "A patch, a radius of 0, and a radius for each sample or feature give no curve."
# The result behind each line, so that a later plot on the same axes leaves room for it.
_DRAWN = WeakKeyDictionary[Line2D, Measurement]()


class _NotebookFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, which would never free it."""

    def _repr_png_(self) -> bytes:
        return file_of(self, "png", dpi=self.dpi)


def plot_result(result: Measurement, kind: str, axes: Axes | None, label: str | None) -> Figure:
    require_choice("kind", kind, ("radius", "work", "classes"))
    if kind == "classes" and "criterion" in result.settings:
        raise InputError("Under a criterion there are no classes. Plot 'radius' or 'work' instead.")
    if kind != "radius" and wording.only_distances(result.settings):
        raise InputError(f"The plot of {kind} needs a run with a radius. Give evaluate an eps.")
    if kind == "radius" and not curves.has_curve(result):
        raise InputError(f"{_NO_CURVE} Plot 'work' or 'classes' instead.")
    axes = axes or panels(_NotebookFigure(layout="constrained"), 1)[0]
    shown = [result]
    if kind == "classes":
        _class_bars(axes, result, label)
    else:
        line = _radius_line(axes, [result]) if kind == "radius" else _work_line(axes, result)
        _DRAWN[line] = result
        shown = [_DRAWN[one] for one in axes.lines if one in _DRAWN]
        (_radius_axes if kind == "radius" else _work_axes)(axes, shown)
        if label is not None:
            line.set_label(_flagged(str(label), [result]))
            handles, names = axes.get_legend_handles_labels()
            _legend(axes, dict(zip(names, handles, strict=True)))
    if alarms := _alarms(shown):
        axes.set_title(alarms, loc="right", color="firebrick", size="small")
    figure = axes.figure.figure  # the whole one, also from a subfigure
    assert isinstance(figure, Figure)
    return figure


def plot_runs(runs: Sequence[Run]) -> Figure:
    """Draw a panel for each goal and kind of threat, with a curve for each model."""
    drawn = [run for run in runs if curves.has_curve(run.result)]
    if not drawn:
        raise InputError(f"None of these runs can be plotted. {_NO_CURVE}")
    kinds = grouped(drawn, lambda a, b: (a.goal, a.kind_of_threat) == (b.goal, b.kind_of_threat))
    figure, across = _NotebookFigure(layout="constrained"), min(len(kinds), _PANELS_IN_A_ROW)
    every, models = panels(figure, across, math.ceil(len(kinds) / across)), by_model(runs)
    for axes, kind in zip(every, kinds, strict=False):
        lines = {}
        for place, (name, own) in enumerate(models):
            if results := [run.result for run in own if run in kind]:
                marker, dashes = _MARKERS[place % len(_MARKERS)], _DASHES[place % len(_DASHES)]
                line = _radius_line(axes, results, f"C{place}", marker, dashes)
                lines[_flagged(name, results)] = line
        _radius_axes(axes, [run.result for run in kind])
        _legend(axes, lines)
    for unused in every[len(kinds) :]:
        unused.remove()
    return figure


def _radius_line(
    axes: Axes,
    results: Sequence[Measurement],
    colour: str | None = None,
    marker: str = "o",
    dashes: str = "-",
) -> Line2D:
    """Draw one model's runs. Those at single radii join in one line, with the least at each."""
    lines, points = [], []
    for result in results:
        if result.settings.get("smallest"):
            radii, shares, lows, highs = _columns(curves.known_points(result))
            lines += axes.step(radii, shares, dashes, where="post", color=colour)
            shade = lines[-1].get_color()
            axes.fill_between(radii, lows, highs, step="post", color=shade, alpha=0.12, lw=0)
        else:
            points += curves.known_points(result)
    if points:
        points.sort(key=lambda point: -point.robust_accuracy)
        least = {f"{point.eps:g}": point for point in points}.values()
        radii, shares, lows, highs = _columns(sorted(least, key=lambda point: point.eps))
        # Two points say nothing of the way between them, and a whole curve already joins them.
        form = marker + (dashes if len(radii) > 2 and not lines else "")
        lines += axes.plot(radii, shares, form, color=colour, markersize=4, clip_on=False)
        axes.vlines(radii, lows, highs, color=lines[-1].get_color(), alpha=0.25, linewidth=5)
    return lines[0]


def _radius_axes(axes: Axes, results: Sequence[Measurement]) -> None:
    points = [point for result in results for point in curves.known_points(result)]
    largest, settings = max(point.eps for point in points), results[0].settings
    ticks = curves.round_radii(largest, settings, _MOST_TICK_STEPS)
    axes.set_xticks(ticks, [wording.size(tick, settings) for tick in ticks])
    axes.set_xlim(-0.04 * largest, 1.04 * largest)
    norms = ", ".join(dict.fromkeys(wording.radius_label(one.settings) for one in results))
    limits = ", ".join(wording.shared_qualifiers([one.settings for one in results]))
    axes.set_xlabel("\n".join([norms, *textwrap.wrap(limits, 44, max_lines=3)]))
    _share_axis(axes, results, max(point.interval[1] for point in points))


def _work_line(axes: Axes, result: Measurement) -> Line2D:
    passes = [0, *(milestone.passes for milestone in result.history)]
    shares = [curves.unattacked(result), *(step.robust_accuracy for step in result.history)]
    (line,) = axes.plot(passes, shares, "o-", markersize=3.5, clip_on=False)
    axes.axhspan(*result.interval, color=line.get_color(), alpha=0.12, linewidth=0)
    return line


def _work_axes(axes: Axes, results: Sequence[Measurement]) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
    axes.set_xlabel("forward and backward passes")
    _share_axis(axes, results, max(max(curves.unattacked(r), r.interval[1]) for r in results))


def _share_axis(axes: Axes, results: Sequence[Measurement], highest: float) -> None:
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, max(highest, 0.05))
    axes.set(yticks=ticks, ylim=(0, ticks[-1]), ylabel=_share_label(results))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _keep_as_text([axes.xaxis.label, axes.yaxis.label])


def _class_bars(axes: Axes, result: Measurement, label: str | None) -> None:
    if axes.containers:
        raise InputError("These axes already hold bars. Give each plot of classes its own axes.")
    every = classes.weakest_first(result, result._origin.data)
    names, parts = zip(*every[:_MOST_CLASSES], strict=True)
    places = range(len(parts))
    clean = axes.barh(places, [curves.unattacked(part) for part in parts], color="0.85")
    attacked = axes.barh(places, [part.robust_accuracy for part in parts])
    axes.hlines(places, *zip(*(part.interval for part in parts), strict=True), color="0.2", lw=1)
    shortened = (name if len(name) <= 24 else f"{name[:21]}..." for name in names)
    axes.set_yticks(places, list(map(wording.printable, shortened)))
    axes.tick_params(axis="y", length=0, labelsize="medium" if len(parts) <= 12 else "x-small")
    axes.set(xlim=(0, 1), ylim=(len(parts) - 0.4, -0.6), xlabel=_share_label([result]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _keep_as_text([*axes.get_yticklabels(), axes.xaxis.label])
    if len(parts) < len(every):
        axes.set_ylabel(f"the weakest {len(parts)} of {len(every):,} classes")
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2, "borderaxespad": 0}
    _legend(axes, {str(label or "attacked"): attacked[0], "clean": clean[0]}, **above)


def _columns(points: Iterable[CurvePoint]) -> list[tuple[float, ...]]:
    return list(zip(*((p.eps, p.robust_accuracy, *p.interval) for p in points), strict=True))


def _alarms(results: Sequence[Measurement]) -> str:
    return ", ".join(dict.fromkeys(word for one in results for word in wording.alarms(one)))


def _flagged(name: str, results: Sequence[Measurement]) -> str:
    return f"{name} ({alarms.lower()})" if (alarms := _alarms(results)) else name


def _share_label(results: Sequence[Measurement]) -> str:
    questions = dict.fromkeys(wording.printable(result.question) for result in results)
    return textwrap.fill(", ".join(questions), 32)


def _legend(axes: Axes, entries: Mapping[str, Artist], **place: Any) -> None:
    # The names come afterwards, since matplotlib drops those that begin with an underscore.
    blanks = [" "] * len(entries)
    legend = axes.legend(entries.values(), blanks, frameon=False, fontsize="small", **place)
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set_text(wording.printable(name))
    _keep_as_text(legend.get_texts())


def _keep_as_text(texts: Iterable[Text]) -> None:
    for text in texts:
        text.set(parse_math=False, usetex=False)
