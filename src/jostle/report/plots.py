"""Figures for a notebook or a paper. They follow the caller's matplotlib settings."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

from jostle.errors import InputError, require_choice
from jostle.report import curves, per_class, wording
from jostle.report import lines as lines_
from jostle.report.models import by_model
from jostle.report.runs import Run, grouped
from jostle.results.measurement import Measurement

_PANEL_INCHES = (4.2, 3.1)
_PANELS_IN_A_ROW = 3
_MOST_CLASSES = 20
_MARKERS, _DASHES = "osD^vPX", ("-", "--", "-.", ":")  # for print in black and white
_NO_CURVE = "A patch, a radius of 0, and a radius for each sample or feature give no curve."
_DRAWN = WeakKeyDictionary[
    Line2D, Measurement
]()  # so that a later plot on the same axes keeps room


class _Figure(Figure):
    """Shows itself in a notebook, though pyplot, which would keep it for good, never sees it."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def plot_result(result: Measurement, kind: str, axes: Axes | None, label: str | None) -> Figure:
    require_choice("kind", kind, ("radius", "work", "classes"))
    if kind != "radius" and wording.only_distances(result.settings):
        raise InputError(f"The plot of {kind} needs a run with a radius. Give evaluate an eps.")
    if kind == "radius" and not _has_curve(result):
        raise InputError(f"{_NO_CURVE} Plot 'work' or 'classes' instead.")
    axes = axes or _Figure(_PANEL_INCHES, layout="constrained").subplots()
    if kind == "classes":
        _by_class(axes, result, label)
        shown = [result]
    else:
        shown = _add_line(axes, result, kind, label)
    if alarms := _alarms(shown):
        axes.set_title(", ".join(alarms), loc="right", color="firebrick", size="small")
    figure = axes.figure.figure  # the whole one, also from a subfigure
    assert isinstance(figure, Figure)
    return figure


def plot_runs(runs: Sequence[Run]) -> Figure:
    drawn = [run for run in runs if _has_curve(run.result)]
    if not drawn:
        raise InputError(f"None of these runs can be plotted. {_NO_CURVE}")
    panels = grouped(drawn, lambda a, b: (a.goal, a.family) == (b.goal, b.family))
    across = min(len(panels), _PANELS_IN_A_ROW)
    down = math.ceil(len(panels) / across)
    figure = _Figure((_PANEL_INCHES[0] * across, _PANEL_INCHES[1] * down), layout="constrained")
    models = by_model(runs)
    for number, panel in enumerate(panels, 1):
        axes, lines = figure.add_subplot(down, across, number), {}
        for place, (name, own) in enumerate(models):
            if results := [run.result for run in own if run in panel]:
                lines[_flagged(name, results)] = _curve(axes, results, **_style(place))
        _frame(axes, [run.result for run in panel])
        _legend(axes, lines)
    return figure


def file_of(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(file, format=kind, dpi=200)
    return file.getvalue()


def _has_curve(result: Measurement) -> bool:
    return len(curves.known_points(result)) > 1


def _alarms(results: Sequence[Measurement]) -> list[str]:
    return list(dict.fromkeys(flag for result in results for flag in wording.alarms(result)))


def _flagged(name: str, results: Sequence[Measurement]) -> str:
    flags = ", ".join(_alarms(results)).lower()
    return f"{name} ({flags})" if flags else name


def _style(place: int) -> dict[str, Any]:
    marker, dashes = _MARKERS[place % len(_MARKERS)], _DASHES[place % len(_DASHES)]
    return {"color": f"C{place}", "marker": marker, "linestyle": dashes}


def _curve(axes: Axes, results: Sequence[Measurement], **style: Any) -> Line2D:
    """One model's runs. Those at single radii join in one line, with the least share at each."""
    lines, points = [], []
    for result in results:
        if result.settings.get("smallest"):
            unmarked = style | {"marker": ""}
            lines.append(lines_.whole_curve(axes, curves.known_points(result), **unmarked))
        else:
            points += curves.known_points(result)
    if points:
        points.sort(key=lambda point: -point.robust_accuracy)
        least = {f"{point.eps:g}": point for point in points}.values()
        ascending = sorted(least, key=lambda point: point.eps)
        style |= {"linestyle": ""} if lines else {}  # the whole curve already joins them
        lines.append(lines_.searched_radii(axes, ascending, clip_on=False, **style))
    return lines[0]


def _frame(axes: Axes, results: Sequence[Measurement]) -> None:
    points = [point for result in results for point in curves.known_points(result)]
    settings = results[0].settings
    searched = not any(result.settings.get("smallest") for result in results)
    lines_.mark_radii(axes, sorted({point.eps for point in points}), settings, searched)
    lines_.mark_shares(axes, max(point.interval[1] for point in points))
    norms = ", ".join(dict.fromkeys(wording.radius_label(one.settings) for one in results))
    limits = ", ".join(wording.shared_qualifiers([one.settings for one in results]))
    axes.set_xlabel("\n".join([norms, *textwrap.wrap(limits, 44, max_lines=3)]))
    axes.set_ylabel(_share_label(*results))
    _keep_as_text([axes.xaxis.label])


def _add_line(axes: Axes, result: Measurement, kind: str, label: str | None) -> list[Measurement]:
    """Fit the axes to all results that they now show, and give those."""
    if kind == "radius":
        line = _curve(axes, [result])
    else:
        line = lines_.work_line(axes, result, clip_on=False)
    _DRAWN[line] = result
    shown = [_DRAWN[one] for one in axes.lines if one in _DRAWN]
    if kind == "radius":
        _frame(axes, shown)
    else:
        lines_.mark_shares(axes, max(max(curves.unattacked(r), r.interval[1]) for r in shown))
        axes.set(xlabel="forward and backward passes", ylabel=_share_label(*shown))
    if label is not None:
        line.set_label(_flagged(str(label), [result]))
        handles, names = axes.get_legend_handles_labels()
        _legend(axes, dict(zip(names, handles, strict=True)))
    return shown


def _by_class(axes: Axes, result: Measurement, label: str | None) -> None:
    if axes.containers:
        raise InputError("These axes already hold bars. Give each plot of classes its own axes.")
    every, data = per_class.weakest_first(result), result._origin.data
    rows, known = every[:_MOST_CLASSES], None if data is None else data.class_names
    places = range(len(rows))
    clean = axes.barh(places, [row.unattacked for row in rows], color="0.85")
    attacked = axes.barh(places, [row.robust_accuracy for row in rows])
    axes.hlines(places, *zip(*(row.interval for row in rows), strict=True), color="0.2", lw=1)
    names = [wording.class_name(known, row.label) or f"class {row.label}" for row in rows]
    axes.set_yticks(places, [_shortened(wording.printable(name)) for name in names])
    _keep_as_text(axes.get_yticklabels())
    axes.tick_params(axis="y", length=0, labelsize="medium" if len(rows) <= 12 else "x-small")
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), xlabel=_share_label(result))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if len(rows) < len(every):
        axes.set_ylabel(f"the weakest {len(rows)} of {len(every):,} classes")
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 2, "borderaxespad": 0}
    _legend(axes, {str(label or "attacked"): attacked[0], "clean": clean[0]}, **above)


def _share_label(*results: Measurement) -> str:
    return textwrap.fill(", ".join(dict.fromkeys(result.question for result in results)), 32)


def _shortened(name: str, most: int = 24) -> str:
    return name if len(name) <= most else f"{name[: most - 3]}..."


def _legend(axes: Axes, entries: "dict[str, Artist] | dict[str, Line2D]", **place: Any) -> None:
    # The names come afterwards, since matplotlib drops those that begin with an underscore.
    blanks = [" "] * len(entries)
    legend = axes.legend(entries.values(), blanks, frameon=False, fontsize="small", **place)
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set_text(wording.printable(name))
    _keep_as_text(legend.get_texts())


def _keep_as_text(texts: Iterable[Text]) -> None:
    for text in texts:
        text.set(parse_math=False, usetex=False)
