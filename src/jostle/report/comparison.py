"""Runs side by side."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from jostle.errors import InputError
from jostle.files import write_whole
from jostle.report import formats, notebook, wording
from jostle.report.grid import Grid, arrange
from jostle.report.methods import summary
from jostle.report.runs import Run, data_difference, same_model, same_question
from jostle.results.measurement import CAVEAT, FORMAT_VERSION, Measurement
from jostle.results.statistics import mcnemar_p_value, wilson_interval
from jostle.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_SUFFIXES = (".md", ".csv", ".tex")
FIGURE_SUFFIXES = (".pdf", ".svg", ".png")

_MEANINGS = {  # by (same model, same threat)
    (True, True): "The runs share one model and one threat, so the worst case is the tightest "
    "upper bound on its figure.",
    (True, False): "The threats differ, so the worst case is the model's accuracy against an "
    "attacker who may choose any one of them for each sample.",
    (False, True): "The models differ, so the worst case is the share of samples on which all of "
    "them stand. It is not the figure of any one model, nor of their ensemble.",
    (False, False): "The models and the threats differ, so a gap may come from either. The worst "
    "case is the share of samples that stand in every run, and describes no single model.",
}

Source = Measurement | str | os.PathLike[str]


@dataclass(frozen=True)
class Pair:
    """Two runs by position, the samples that stand in only one, and McNemar's exact test."""

    first: int
    second: int
    only_first: int
    only_second: int
    p_value: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """Made by `jostle.compare`. It prints as a table of models by threats, also in a notebook."""

    _runs: tuple[Run, ...]

    def __post_init__(self) -> None:
        if len(self._runs) < 2:
            raise InputError(
                f"A comparison needs at least two runs; got {len(self._runs)}. List another, "
                "or read this run's own report."
            )

    def to_markdown(self) -> str:
        """The table in Markdown, with its caption below it."""
        return formats.markdown(self._grid)

    def to_csv(self) -> str:
        """The table with unrounded shares from 0 to 1, and a column of flags where any is set."""
        return formats.spreadsheet(self._grid)

    def to_latex(self) -> str:
        """The table as a LaTeX float with a caption. It needs the booktabs package."""
        return formats.latex(self._grid)

    def plot(self) -> "Figure":
        """Accuracy against radius, with a curve for each model and a panel for each norm."""
        from jostle.report.plots import plot_runs  # matplotlib takes a while to import

        return plot_runs(self._runs)

    def save(self, path: str | Path) -> None:
        """Write the table to a .md, .csv or .tex file, or the curves to a .pdf, .svg or .png."""
        path = Path(path).expanduser()
        check_destination(path, TABLE_SUFFIXES + FIGURE_SUFFIXES)
        tables = {".md": self.to_markdown, ".csv": self.to_csv, ".tex": self.to_latex}
        if (suffix := path.suffix.lower()) in tables:
            write_whole(path, tables[suffix]().encode())
        else:
            from jostle.report.plots import file_of

            write_whole(path, file_of(self.plot(), suffix[1:]))

    def to_dict(self) -> dict[str, Any]:
        """Each run's summary, paired tests and the worst case over all runs, as plain data.

        Raises:
            InputError: The runs have different samples, which cannot be paired.
        """
        if reason := self._why_unpaired():
            raise InputError(reason)
        runs, first = self._runs, self._runs[0]
        sameness = (
            all(same_model(first, run) for run in runs),
            all(first.threat == run.threat for run in runs),
        )
        return {
            "format_version": FORMAT_VERSION,
            "count": first.result.count,
            "same_model": sameness[0],
            "same_threat": sameness[1],
            "complete": all(run.result.complete for run in runs),
            "reliable": all(run.result.reliable for run in runs),
            "runs": [_summary(run) for run in runs],
            "pairs": [
                asdict(_pair(runs, one, other))
                for one, other in combinations(range(len(runs)), 2)
                if _can_be_paired(runs[one], runs[other])
            ],
            "worst_case": _worst_case(runs, _MEANINGS[sameness]),
            "note": CAVEAT,
        }

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str:
        return notebook.table_view(*formats.plain(self._grid))

    @cached_property
    def _grid(self) -> Grid:
        return arrange(self._runs)

    def _why_unpaired(self) -> str | None:
        for number, run in enumerate(self._runs, 1):
            if difference := data_difference(self._runs[0], run):
                return (
                    f"{self._runs[0].path or 'Run 1'} and {run.path or f'run {number}'} were run "
                    f"on different data ({difference}), so their samples cannot be paired. "
                    "Evaluate both with the same data, limit and resizing, or ask only for the "
                    "table or the plot."
                )
        return None


def compare(runs: Iterable[Source] | Mapping[str, Source | Iterable[Source]]) -> Comparison:
    """Set results side by side, in a table of models by threats and in one figure.

    Runs are sorted into rows by the fingerprints of their model and their samples, and into
    columns by their threat and their goal. It needs neither the models nor the data.

    Args:
        runs: Two or more results or run folders. A dict gives each model a name, as in
            `{"PGD-AT": [linf, l2], "TRADES": ["runs/trades-linf", "runs/trades-l2"]}`.
    """
    named = runs.items() if isinstance(runs, Mapping) else [(None, runs)]
    return Comparison(
        tuple(
            Run(_loaded(source), None if name is None else str(name))
            for name, sources in named
            for source in _listed(sources)
        )
    )


def check_destination(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell the format of {path}. End it in {', '.join(suffixes)}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")


def _listed(sources: Any) -> Iterable[Any]:
    several = isinstance(sources, Iterable) and not isinstance(sources, str | Mapping)
    return sources if several else [sources]


def _loaded(source: object) -> Measurement:
    if isinstance(source, Measurement):
        return source
    if isinstance(source, str | os.PathLike):
        return RunFolder(Path(source)).load_result()
    raise InputError(
        "compare takes results of jostle.evaluate or their folders, not an object of the type "
        f"{type(source).__name__}. Give a list of them, or a dict such as "
        "{'ours': [linf, l2]}. What to_dict() gives is too little."
    )


def _can_be_paired(one: Run, other: Run) -> bool:
    return same_question(one, other) and not wording.only_distances(one.result.settings)


def _pair(runs: Sequence[Run], first: int, second: int) -> Pair:
    one, other = runs[first].result.survivors, runs[second].result.survivors
    only_first, only_second = int((one & ~other).sum()), int((other & ~one).sum())
    return Pair(first, second, only_first, only_second, mcnemar_p_value(only_first, only_second))


def _worst_case(runs: Sequence[Run], meaning: str) -> dict[str, Any] | None:
    if not all(_can_be_paired(runs[0], run) for run in runs):
        return None
    standing = int(torch.stack([run.result.survivors for run in runs]).all(0).sum())
    first = runs[0].result
    return {
        "robust_accuracy": standing / first.judged,
        "interval": list(wilson_interval(standing, first.judged)),
        "standing": standing,
        "meaning": meaning,
    }


def _summary(run: Run) -> dict[str, Any]:
    path, threat = run.path and str(run.path), wording.threat(run.result.settings)
    return {"path": path, "name": run.name, "threat": threat} | summary(run.result)
