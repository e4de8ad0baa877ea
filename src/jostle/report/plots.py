"""Figures of results. They follow the matplotlib settings that are in force."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from jostle.errors import InputError, require_choice
from jostle.report import breakdowns, wording
from jostle.report.drawing import file_of, panels
from jostle.report.runs import Run, by_model, grouped
from jostle.results.measurement import CurvePoint, Measurement

_PANELS_IN_A_ROW = 3
_MOST_CLASSES = 20
_MOST_TICK_STEPS = 5
_MARKERS, _DASHES = "osD^vPX", ("-", "--", "-.", ":")  # for print in black and white
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold dollar signs
_NO_CURVE = "A patch, a radius of 0, and a radius for each sample or feature give no curve."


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
    if kind == "radius" and not breakdowns.curve(result):
        raise InputError(f"{_NO_CURVE} Plot 'work' or 'classes' instead.")
    axes = axes or panels(_NotebookFigure(), 1)[0]
    if kind == "classes":
        _class_bars(axes, result, label)
    else:
        line = _radius_line(axes, [result]) if kind == "radius" else _work_line(axes, result)
        if label is not None:
            line.set_label(_flagged(str(label), [result]))
            handles, names = axes.get_legend_handles_labels()
            _legend(axes, dict(zip(names, handles, strict=True)))
    if alarms := _joined(axes.get_title("right"), *wording.alarms(result)):
        axes.set_title(alarms, loc="right", color="firebrick", size="small")
    figure = axes.figure.figure  # the whole one, also from a subfigure
    assert isinstance(figure, Figure)
    return figure


def plot_runs(runs: Sequence[Run]) -> Figure:
    """Draw a panel for each goal and kind of threat, with a curve for each model."""
    drawn = [run for run in runs if breakdowns.curve(run.result)]
    if not drawn:
        raise InputError(f"None of these runs can be plotted. {_NO_CURVE}")
    kinds = grouped(drawn, lambda a, b: (a.goal, a.kind_of_threat) == (b.goal, b.kind_of_threat))
    figure, across = _NotebookFigure(), min(len(kinds), _PANELS_IN_A_ROW)
    every, models = panels(figure, across, math.ceil(len(kinds) / across)), by_model(runs)
    for axes, kind in zip(every, kinds, strict=False):
        lines = {}
        for place, (name, own) in enumerate(models):
            if results := [run.result for run in own if run in kind]:
                marker, dashes = _MARKERS[place % len(_MARKERS)], _DASHES[place % len(_DASHES)]
                line = _radius_line(axes, results, f"C{place}", marker, dashes)
                lines[_flagged(name, results)] = line
        limits = ", ".join(wording.qualifiers(kind[0].result.settings))
        axes.set_xlabel("\n".join([axes.get_xlabel(), *textwrap.wrap(limits, 44, max_lines=3)]))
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
            radii, shares, lows, highs = _columns(breakdowns.curve(result))
            lines += axes.step(radii, shares, dashes, where="post", color=colour)
            shade = lines[-1].get_color()
            axes.fill_between(radii, lows, highs, step="post", color=shade, alpha=0.12, lw=0)
        else:
            points += breakdowns.curve(result)
    if points:
        points.sort(key=lambda point: -point.robust_accuracy)
        least = {f"{point.eps:g}": point for point in points}.values()
        radii, shares, lows, highs = _columns(sorted(least, key=lambda point: point.eps))
        # Two points say nothing of the way between them, and a whole curve already joins them.
        form = marker + (dashes if len(radii) > 2 and not lines else "")
        lines += axes.plot(radii, shares, form, color=colour, markersize=4, clip_on=False)
        axes.vlines(radii, lows, highs, color=lines[-1].get_color(), alpha=0.25, linewidth=5)
    settings, largest = results[0].settings, axes.dataLim.x1  # with the lines drawn before
    ticks = breakdowns.round_radii(largest, settings, _MOST_TICK_STEPS)
    axes.set_xticks(ticks, [wording.size(tick, settings) for tick in ticks])
    axes.set_xlim(-0.04 * largest, 1.04 * largest)
    norm = settings["norm"]
    across = f"changed {wording.unit(settings)}s (L0)" if norm == "L0" else f"radius ({norm})"
    _label_axes(axes, across, results[0].question)
    return lines[0]


def _work_line(axes: Axes, result: Measurement) -> Line2D:
    passes = [0, *(milestone.passes for milestone in result.history)]
    shares = [breakdowns.unattacked(result), *(step.robust_accuracy for step in result.history)]
    (line,) = axes.plot(passes, shares, "o-", markersize=3.5, clip_on=False)
    axes.axhspan(*result.interval, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
    _label_axes(axes, "forward and backward passes", result.question)
    return line


def _label_axes(axes: Axes, across: str, question: str) -> None:
    """Fit the axes of a share to all their lines. Labels from earlier results stay."""
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, max(axes.dataLim.y1, 0.05))
    axes.set(yticks=ticks, ylim=(0, ticks[-1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for text, words in ((axes.xaxis.label, across), (axes.yaxis.label, question)):
        text.set(text=_joined(text.get_text(), wording.printable(words)), **_AS_TEXT)


def _class_bars(axes: Axes, result: Measurement, label: str | None) -> None:
    if axes.containers:
        raise InputError("These axes already hold bars. Give each plot of classes its own axes.")
    every = breakdowns.by_class(result, result._origin.data)
    names, parts = zip(*every[:_MOST_CLASSES], strict=True)
    places = range(len(parts))
    clean = axes.barh(places, [breakdowns.unattacked(part) for part in parts], color="0.85")
    attacked = axes.barh(places, [part.robust_accuracy for part in parts])
    axes.hlines(places, *zip(*(part.interval for part in parts), strict=True), color="0.2", lw=1)
    shortened = (name if len(name) <= 24 else f"{name[:21]}..." for name in names)
    axes.set_yticks(places, list(map(wording.printable, shortened)), **_AS_TEXT)
    axes.tick_params(axis="y", length=0, labelsize="medium" if len(parts) <= 12 else "x-small")
    axes.set(xlim=(0, 1), ylim=(len(parts) - 0.4, -0.6))
    axes.set_xlabel(wording.printable(result.question), **_AS_TEXT)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if len(parts) < len(every):
        axes.set_ylabel(f"the weakest {len(parts)} of {len(every):,} classes")
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2, "borderaxespad": 0}
    _legend(axes, {str(label or "attacked"): attacked[0], "clean": clean[0]}, **above)


def _columns(points: Iterable[CurvePoint]) -> list[tuple[float, ...]]:
    return list(zip(*((p.eps, p.robust_accuracy, *p.interval) for p in points), strict=True))


def _joined(listed: str, *words: str) -> str:
    """Add those `words` that are new to a list with commas."""
    parts = ", ".join([listed, *words]).split(", ")
    return ", ".join(filter(None, dict.fromkeys(parts)))


def _flagged(name: str, results: Sequence[Measurement]) -> str:
    alarms = _joined("", *(word for result in results for word in wording.alarms(result)))
    return f"{name} ({alarms.lower()})" if alarms else name


def _legend(axes: Axes, entries: Mapping[str, Artist], **place: Any) -> None:
    # The names come afterwards, since matplotlib drops those that begin with an underscore.
    blanks = [" "] * len(entries)
    legend = axes.legend(entries.values(), blanks, frameon=False, fontsize="small", **place)
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set(text=wording.printable(name), **_AS_TEXT)
