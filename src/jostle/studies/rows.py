"""A study's findings are rows, from which both its tables and its figures are made."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from jostle.report.drawing import Drawing, panels
from jostle.report.paired import paired_difference
from jostle.report.tables import Table, Value
from jostle.report.wording import printable

Row = dict[str, Any]
"""A table's cells by their column's heading."""
Panel = Callable[[Axes], object]

ACCURACY = "robust accuracy (%)"


def over_seeds(values: Tensor | Sequence[float], spec: str = ".2f") -> Value:
    """Give the mean and the sample standard deviation. A single run has none."""
    runs = torch.as_tensor(values, dtype=torch.float64)
    return Value(float(runs.mean()), float(runs.std()) if len(runs) > 1 else None, spec=spec)


def accuracy(hits: Tensor) -> Value:
    """Give the share in percent, from booleans of shape (seeds, samples) or (samples,)."""
    return over_seeds(100 * torch.atleast_2d(hits).double().mean(1))


def gap(first: Tensor, second: Tensor) -> Value | None:
    """Give the paired difference in accuracy, or an empty cell for an attack against itself."""
    return None if first is second else paired_difference(first, second)


def table_of(title: str, rows: Sequence[Row]) -> Table:
    return Table(title, list(rows[0]), [list(row.values()) for row in rows])


def figure_of(*parts: Panel, columns: int | None = None) -> Drawing:
    """Set panels side by side, or in a grid with so many `columns`."""

    def draw(figure: Figure) -> None:
        across = columns or len(parts)
        for part, axes in zip(parts, panels(figure, across, len(parts) // across), strict=True):
            part(axes)

    return draw


def lines(rows: Sequence[Row], x: str, y: str, by: str = "rule", **look: Any) -> Panel:
    """Plot the column `y` against `x`, with one line for each name in the column `by`."""

    def draw(axes: Axes) -> None:
        for number, name in enumerate(dict.fromkeys(row[by] for row in rows)):
            if own := [row for row in rows if row[by] == name and row[y] is not None]:
                places, spread = [row[x] for row in own], _spread([row[y] for row in own])
                axes.errorbar(places, *spread, fmt=f"C{number}o-", capsize=2, label=name)
        if isinstance(rows[0][x], int):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(**{"xlabel": x, "ylabel": y} | look)
        axes.legend()

    return draw


def gaps(rows: Sequence[Row], column: str, name: str = "{rule}") -> Panel:
    """Plot the differences in `column` beside zero. The format string `name` labels each row."""
    shown = [row for row in rows if row[column] is not None]

    def draw(axes: Axes) -> None:
        places, (means, bars) = range(len(shown)), _spread([row[column] for row in shown])
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.errorbar(means, places, xerr=bars, fmt="o", capsize=3)
        axes.set_yticks(places, [printable(name.format_map(row)) for row in shown])
        axes.set(xlabel=f"{column} (points)", ylim=(len(shown) - 0.5, -0.5))

    return draw


def _spread(values: Sequence[Value]) -> tuple[list[float], list[list[float]]]:
    """Give the means, and error bars from the intervals or else the standard deviations."""
    ends = [v.interval or (v.mean - (v.sd or 0), v.mean + (v.sd or 0)) for v in values]
    below = [max(0, value.mean - low) for value, (low, _) in zip(values, ends, strict=True)]
    above = [max(0, high - value.mean) for value, (_, high) in zip(values, ends, strict=True)]
    return [value.mean for value in values], [below, above]
