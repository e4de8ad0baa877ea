"""What all of jostle's figures share. Import it late, since matplotlib takes a while to load.

A figure for a file is a function that draws on an empty `Figure`:

    def draw(figure):
        left, right = panels(figure, 2)
        plot_values(left, steps, accuracies, "RGD")
        plot_differences(right, names, gaps, "against PGD (points)")

    files = render(draw)  # {"png": b"...", "pdf": b"..."}

`render` uses jostle's own look, whatever the user's matplotlib settings. The other functions
follow the settings that are in force.
"""

import io
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from jostle.report.tables import Value
from jostle.report.wording import printable

Drawing = Callable[[Figure], object]

_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000"]
_SETTINGS = {
    "text.parse_math": False,  # a model's name may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.markersize": 4,
}
_PANEL_INCHES = (4.2, 3.1)
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
_SETTINGS_LOCK = threading.RLock()  # matplotlib's settings belong to the whole process


@contextmanager
def own_look(changes: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Put jostle's matplotlib settings, with any `changes`, in place of the user's."""
    with _SETTINGS_LOCK, matplotlib.style.context(["default", _SETTINGS, dict(changes or {})]):
        yield


def render(drawing: Drawing, formats: Iterable[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Draw a figure in jostle's own look, and give its files by format."""
    with own_look():
        figure = Figure(figsize=(5.5, 3.4), layout="constrained")
        drawing(figure)
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # its own labels are written as mathematics
                axis.set_major_formatter(StrMethodFormatter("{x:g}"))
                axis.set_minor_formatter(NullFormatter())
        return {kind: file_of(figure, kind) for kind in formats}


def file_of(figure: Figure, kind: str, dpi: float = 200) -> bytes:
    """The figure as a "png", "pdf" or "svg" file without a date in it."""
    file = io.BytesIO()
    # Publishers refuse the default fonts, of Type 3.
    with _SETTINGS_LOCK, matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=dpi, metadata=_UNDATED[kind])
    return file.getvalue()


def panels(figure: Figure, columns: int, rows: int = 1, **sharing: Any) -> list[Axes]:
    """Size the figure for a grid of axes, and give them row by row. `sharing` is as in pyplot."""
    figure.set_size_inches(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows)
    return list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)


def plot_values(
    axes: Axes, x: Sequence[float], values: Sequence[Value], label: str, **line: Any
) -> None:
    """Draw a line with a bar for each value's interval, or else its standard deviation."""
    means = [value.mean for value in values]
    axes.errorbar(x, means, _error_bars(values), label=label, marker="o", capsize=2, **line)


def plot_differences(axes: Axes, names: Sequence[str], values: Sequence[Value], label: str) -> None:
    """Draw one row for each paired difference, beside a line at zero."""
    rows, means = range(len(names)), [value.mean for value in values]
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.errorbar(means, rows, xerr=_error_bars(values), fmt="o", capsize=3)
    axes.set_yticks(rows, [printable(name) for name in names])
    axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))


def _error_bars(values: Sequence[Value]) -> list[list[float]]:
    ends = [v.interval or (v.mean - (v.sd or 0), v.mean + (v.sd or 0)) for v in values]
    below = [max(0, value.mean - low) for value, (low, _) in zip(values, ends, strict=True)]
    above = [max(0, high - value.mean) for value, (_, high) in zip(values, ends, strict=True)]
    return [below, above]
