"""Draw a study's figures in one style, whatever the user's matplotlib settings."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from jostle.report.wording import printable
from jostle.studies.values import Value

Drawing = Callable[[Figure], None]

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_STYLE = {
    "text.parse_math": False,  # a model's name may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.prop_cycle": f"cycler(color={list(_COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.markersize": 4,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,
}
_PANEL_INCHES = (3.6, 2.9)
_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}


def render(drawing: Drawing) -> dict[str, bytes]:
    """The figure's files, by suffix."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.5, 3.4), layout="constrained")
        drawing(figure)
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # its own labels are written as mathematics
                axis.set_major_formatter(StrMethodFormatter("{x:g}"))
                axis.set_minor_formatter(NullFormatter())
        files = {}
        for suffix, metadata in _UNDATED.items():
            file = io.BytesIO()
            figure.savefig(file, format=suffix, metadata=metadata)
            files[suffix] = file.getvalue()
        return files


def panels(figure: Figure, columns: int, rows: int = 1, **sharing: Any) -> list[Axes]:
    """A grid of axes, row by row, in a figure that is sized for them."""
    figure.set_size_inches(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows)
    return list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)


def plot_values(
    axes: Axes, x: Sequence[float], values: Sequence[Value], label: str, **style: Any
) -> None:
    """A line with a bar for each value's interval, or else its standard deviation."""
    means = [value.mean for value in values]
    axes.errorbar(x, means, _reaches(values), label=label, marker="o", capsize=2, **style)


def plot_differences(axes: Axes, names: Sequence[str], values: Sequence[Value], label: str) -> None:
    """One row for each paired difference, beside a line at zero."""
    rows = range(len(names))
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.errorbar([value.mean for value in values], rows, xerr=_reaches(values), fmt="o", capsize=3)
    axes.set_yticks(rows, [printable(name) for name in names])
    axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))


def _reaches(values: Sequence[Value]) -> list[list[float]]:
    ends = [v.interval or (v.mean - (v.sd or 0), v.mean + (v.sd or 0)) for v in values]
    below = [max(0, value.mean - low) for value, (low, _) in zip(values, ends, strict=True)]
    above = [max(0, high - value.mean) for value, (_, high) in zip(values, ends, strict=True)]
    return [below, above]
