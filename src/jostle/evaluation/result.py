"""The result that users hold: a measurement that can report and save itself."""

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from jostle.devices import host_by_default
from jostle.evaluation.saving import save_run
from jostle.report.methods import sentence, summary
from jostle.results.measurement import Measurement
from jostle.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Result(Measurement):
    """Made by `jostle.evaluate`, or read from a run folder by `jostle.load_result`."""

    @property
    def methods(self) -> str:
        """A sentence for a paper that names the protocol, the threat, the samples and the seed."""
        return sentence(self)

    @host_by_default()
    def save(self, folder: str | Path) -> None:
        """Write the run folder that `evaluate(..., out=folder)` would have written.

        The folder describes the model and the data as they were when they were evaluated.
        """
        save_run(self, folder)

    @host_by_default()
    def to_frame(self) -> "DataFrame":
        """A pandas table with a row for each sample, and the columns of `samples.csv`."""
        from jostle.report.samples import samples_frame

        return samples_frame(self)

    @host_by_default()
    def plot(
        self,
        kind: Literal["radius", "work", "classes"] = "radius",
        ax: "Axes | None" = None,
        *,
        label: str | None = None,
    ) -> "Figure":
        """Plot the figure against the radius, against the passes spent, or for each class.

        Args:
            kind: Which of the three to draw.
            ax: The matplotlib axes to draw on. By default those of a new figure. The curves of
                several results may share them.
            label: What to call this result in a legend.
        """
        from jostle.report.plots import plot_result  # matplotlib takes a while to import

        return plot_result(self, kind, ax, label)

    @host_by_default()
    def _repr_html_(self) -> str:
        from jostle.report.page import result_view

        return result_view(self)

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain data, ready for `json.dumps`."""
        return summary(self)


@host_by_default()
def load_result(run: str | Path) -> Result:
    """The result stored in a run folder."""
    stored = RunFolder(run).load_result()
    return Result(**{field.name: getattr(stored, field.name) for field in fields(stored)})
