"""What all of jostle's figures share. Import it late, since matplotlib takes a while to load."""

import io
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

Drawing = Callable[[Figure], object]
"""Draws on an empty figure."""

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


def render(drawing: Drawing, formats: Iterable[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Draw a figure in jostle's own look, whatever the user's settings, and give its files."""
    with _SETTINGS_LOCK, matplotlib.style.context(["default", _SETTINGS]):
        figure = Figure(figsize=(5.5, 3.4))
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
    figure.set_layout_engine("constrained")
    figure.set_size_inches(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows)
    return list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
