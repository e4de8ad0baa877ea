"""Runs side by side."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jostle.errors import InputError
from jostle.files import write_whole
from jostle.report import wording
from jostle.report.methods import summary
from jostle.report.models_by_threats import models_by_threats, standing
from jostle.report.paired import holm, paired_difference
from jostle.report.runs import Run, data_difference, same_model
from jostle.report.tables import Table
from jostle.results.measurement import CAVEAT, FORMAT_VERSION, Measurement
from jostle.results.statistics import mcnemar_p_value, wilson_interval
from jostle.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_SUFFIXES = (".md", ".csv", ".tex")
FIGURE_SUFFIXES = (".pdf", ".svg", ".png")

Source = Measurement | str | os.PathLike[str]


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
        return self._table.markdown()

    def to_csv(self) -> str:
        """The table with unrounded shares from 0 to 1, and a column of flags where any is set."""
        return self._table.csv()

    def to_latex(self) -> str:
        """The table as a LaTeX float with a caption, and with booktabs if that is loaded."""
        return self._table.latex("tab:robustness")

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
            from jostle.report.drawing import file_of

            write_whole(path, file_of(self.plot(), suffix[1:]))

    def to_dict(self) -> dict[str, Any]:
        """Each run's summary, the paired tests and, for one model, its worst case, as plain data.

        Raises:
            InputError: The runs have different samples, which cannot be paired.
        """
        runs, first = self._runs, self._runs[0]
        for number, run in enumerate(runs, 1):
            if difference := data_difference(first, run):
                raise InputError(
                    f"{first.path or 'Run 1'} and {run.path or f'run {number}'} were run on "
                    f"different data ({difference}), so their samples cannot be paired. Evaluate "
                    "both with the same data, limit and resizing, or ask only for the table or "
                    "the plot."
                )
        one_model = all(same_model(first, run) for run in runs)
        return {
            "format_version": FORMAT_VERSION,
            "count": first.result.count,
            "same_model": one_model,
            "same_threat": all(first.threat == run.threat for run in runs),
            "complete": all(run.result.complete for run in runs),
            "reliable": all(run.result.reliable for run in runs),
            "runs": [_summary(run) for run in runs],
            "pairs": _pairs(runs),
            "worst_case": _worst_case(runs) if one_model else None,
            "note": CAVEAT,
        }

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str:
        from jostle.report.page import render_template

        return render_template("notebook.html", result=None, table=self._table)

    @cached_property
    def _table(self) -> Table:
        return models_by_threats(self._runs)


def compare(runs: Iterable[Source] | Mapping[str, Source | Iterable[Source]]) -> Comparison:
    """Set results side by side, in a table of models by threats and in one figure.

    Runs share a row if their name, samples, model and clean predictions are the same, and a
    column if their threat and their goal are. It needs neither the models nor the data.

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


def _pairs(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Test every two runs that ask one question under one threat."""
    pairs = [
        {"first": first, "second": second} | _difference(one.result, other.result)
        for (first, one), (second, other) in combinations(enumerate(runs), 2)
        if one.test == other.test and not wording.only_distances(one.result.settings)
    ]
    adjusted = holm([pair["p_value"] for pair in pairs])
    return [pair | {"p_adjusted": p} for pair, p in zip(pairs, adjusted, strict=True)]


def _difference(one: Measurement, other: Measurement) -> dict[str, Any]:
    judged = ~one.distances.isnan()  # under one goal, both leave out the same samples
    first, second = one.survivors[judged], other.survivors[judged]
    only_first, only_second = int((first & ~second).sum()), int((second & ~first).sum())
    return {
        "only_first": only_first,
        "only_second": only_second,
        "difference": (only_first - only_second) / one.judged,
        "interval": [end / 100 for end in paired_difference(first, second).interval or ()],
        "p_value": mcnemar_p_value(only_first, only_second),
    }


def _worst_case(runs: Sequence[Run]) -> dict[str, Any] | None:
    """The share of samples that survive all of one model's runs, if those ask one question."""
    first = runs[0]
    if any(run.goal != first.goal or wording.only_distances(run.result.settings) for run in runs):
        return None
    count, judged = standing(runs), first.result.judged
    meaning = (
        "The runs share one model and one threat, so the worst case is the tightest upper bound "
        "on its figure."
        if all(run.threat == first.threat for run in runs)
        else "The threats differ, so the worst case is the model's accuracy against an attacker "
        "who may choose any one of them for each sample."
    )
    return {
        "robust_accuracy": count / judged,
        "interval": list(wilson_interval(count, judged)),
        "standing": count,
        "meaning": meaning,
    }


def _summary(run: Run) -> dict[str, Any]:
    path, threat = run.path and str(run.path), wording.threat(run.result.settings)
    return {"path": path, "name": run.name, "threat": threat} | summary(run.result)
