"""A study's findings are rows, from which both its tables and its figures are made."""

from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from jostle.report.drawing import plot_differences, plot_values
from jostle.report.tables import Table, Value

Row = dict[str, Any]
"""A table's cells by their column's heading."""

ACCURACY = "robust accuracy (%)"
PAIRED_NOTE = (
    "± is the standard deviation over seeds; an attack with nothing random in it runs once. "
    "Differences are in points, with a paired 95 % interval."
)
ACCURACY_NOTE = f"{PAIRED_NOTE} Below zero, the first attack is the stronger."


def over_seeds(values: Tensor | Sequence[float], spec: str = ".2f") -> Value:
    """Give the mean and the sample standard deviation. A single run has none."""
    runs = torch.as_tensor(values, dtype=torch.float64)
    return Value(float(runs.mean()), float(runs.std()) if len(runs) > 1 else None, spec=spec)


def accuracy(hits: Tensor) -> Value:
    """Give the share in percent, from booleans of shape (seeds, samples) or (samples,)."""
    return over_seeds(100 * torch.atleast_2d(hits).double().mean(1))


def table_of(title: str, rows: Sequence[Row]) -> Table:
    return Table(title, list(rows[0]), [list(row.values()) for row in rows])


def plot_lines(axes: Axes, rows: Sequence[Row], x: str, y: str, by: str = "rule") -> None:
    """Draw the column `y` against `x`, with one line for each name in the column `by`."""
    for number, name in enumerate(dict.fromkeys(row[by] for row in rows)):
        if own := [row for row in rows if row[by] == name and row[y] is not None]:
            places, values = [row[x] for row in own], [row[y] for row in own]
            plot_values(axes, places, values, name, color=f"C{number}")
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()


def plot_gaps(axes: Axes, rows: Sequence[Row], column: str, name: str = "{rule}") -> None:
    """Draw the paired differences in `column`. The format string `name` labels each row."""
    shown = [row for row in rows if row[column] is not None]
    names = [name.format_map(row) for row in shown]
    plot_differences(axes, names, [row[column] for row in shown], f"{column} (points)")
