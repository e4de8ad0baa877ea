"""The table of models by threats, before it takes the form of any one format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from jostle.report import wording
from jostle.report.models import by_model, numbered
from jostle.report.runs import Run, data_difference, grouped
from jostle.results.measurement import Measurement

FLAGS = {
    "partial": "A limit ended the search early, so the figure may be too high.",
    "unreliable": "A warning says that the figure may be far too high.",
}
WORST_CASE = "Worst case"


@dataclass(frozen=True)
class Cell:
    """`value` is a share, a distance or a count, and `text` gives a share in percent."""

    value: float
    text: str
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    """`question` is empty if all runs ask for plain robust accuracy, or the column asks nothing."""

    question: str
    heading: str
    cells: Sequence[Cell | None]

    @property
    def title(self) -> str:
        return f"{self.question}: {self.heading}" if self.question else self.heading


@dataclass(frozen=True)
class Grid:
    names: Sequence[str]
    columns: Sequence[Column]
    notes: Sequence[str]

    @property
    def rows(self) -> Iterator[tuple[str, list[Cell | None]]]:
        for number, name in enumerate(self.names):
            yield name, [column.cells[number] for column in self.columns]

    @property
    def flags(self) -> list[str]:
        cells = [cell for column in self.columns for cell in column.cells if cell]
        return [flag for flag in FLAGS if any(flag in cell.flags for cell in cells)]


def arrange(runs: Sequence[Run]) -> Grid:
    names, rows = zip(*by_model(runs), strict=True)
    goals = grouped(runs, lambda a, b: a.goal == b.goal)
    questions = numbered(list(_questions([goal[0].result for goal in goals])))
    special = not all(wording.has_plain_goal(run.result.settings) for run in runs)
    shared = wording.shared_qualifiers([run.result.settings for run in runs])
    columns = [
        replace(column, question=wording.capital(question) if special else "")
        for question, goal in zip(questions, goals, strict=True)
        for column in _columns(goal, rows, shared)
    ]
    one_set = not any(data_difference(runs[0], run) for run in runs)
    if not one_set:
        counts = [Cell(row[0].result.count, f"{row[0].result.count:,}") for row in rows]
        columns.insert(0, Column("", "Samples", counts))
    notes = [_subject(runs, special, one_set, shared), *_remarks(runs, rows, columns, one_set)]
    return Grid(names, columns, notes)


def _questions(results: Sequence[Measurement]) -> Iterator[str]:
    """They also stand above distances, which are no robust accuracy."""
    asked = [result.question for result in results]
    for result, question in zip(results, asked, strict=True):
        if wording.has_plain_goal(result.settings):
            yield "any wrong class"
        else:
            yield question if asked.count(question) == 1 else wording.full_question(result)


def _columns(goal: list[Run], rows: Sequence[list[Run]], shared: list[str]) -> Iterator[Column]:
    def cells(runs: list[Run], read: Callable[[list[Measurement]], Cell]) -> list[Cell | None]:
        found = ([run.result for run in row if run in runs] for row in rows)
        return [read(results) if results else None for results in found]

    settings = goal[0].result.settings
    yield Column(
        "", "Clean" if wording.has_plain_goal(settings) else "Clean accuracy", cells(goal, _clean)
    )
    if settings.get("reject"):
        yield Column("", "Clean rejected", cells(goal, _rejected))
    threats = grouped(goal, lambda a, b: a.threat == b.threat)
    headings = numbered([_heading(threat[0].result, shared) for threat in threats])
    at_a_radius, medians = [], []
    for heading, threat in zip(headings, threats, strict=True):
        if wording.only_distances(threat[0].result.settings):
            medians.append(Column("", heading, cells(threat, _median)))
        else:
            at_a_radius.append(Column("", heading, cells(threat, _standing)))
    yield from at_a_radius
    if len(at_a_radius) > 1:
        runs = [run for run in goal if not wording.only_distances(run.result.settings)]
        parts = zip(*(column.cells for column in at_a_radius), strict=True)
        worst = list(map(_over_threats, cells(runs, _standing), parts))
        if any(worst):
            yield Column("", WORST_CASE, worst)
    yield from medians


def _heading(result: Measurement, shared: list[str]) -> str:
    settings = result.settings
    own = [words for words in wording.qualifiers(settings) if words not in shared]
    if wording.only_distances(settings):
        return ", ".join([f"Median {settings['norm']} distance", *own])
    return ", ".join([wording.region(settings).replace(", eps", ""), *own])


def _share(share: float, flags: tuple[str, ...] = ()) -> Cell:
    return Cell(share, f"{100 * share:.2f}", flags)


def _clean(results: list[Measurement]) -> Cell:
    """A random model's runs may differ."""
    return _share(min(result.clean_accuracy for result in results))


def _rejected(results: list[Measurement]) -> Cell:
    return _share(max(result.clean_rejected or 0 for result in results))


def _standing(results: list[Measurement]) -> Cell:
    standing = torch.stack([result.survivors for result in results]).all(0)
    return _share(int(standing.sum()) / results[0].judged, _flags(results))


def _median(results: list[Measurement]) -> Cell:
    least = torch.stack([result.distances for result in results]).amin(0)
    median = replace(results[0], distances=least).median_distance
    assert median is not None
    return Cell(median, wording.distance(median, results[0].settings), _flags(results))


def _flags(results: list[Measurement]) -> tuple[str, ...]:
    """Runs together are at least as strong as each, so one sound run clears the others."""
    each = [[heading.lower() for heading in wording.alarms(result)] for result in results]
    return tuple(flag for flag in FLAGS if all(each) and any(flag in flags for flags in each))


def _over_threats(worst: Cell | None, parts: Sequence[Cell | None]) -> Cell | None:
    """A model that missed a threat has no worst case that could stand beside the others."""
    if worst is None or None in parts:
        return None
    flags = {flag for part in parts if part for flag in part.flags}
    return replace(worst, flags=tuple(filter(flags.__contains__, FLAGS)))


def _subject(runs: Sequence[Run], special: bool, one_set: bool, shared: list[str]) -> str:
    first = runs[0].result
    subject = "Accuracy" if special else "Clean and robust accuracy"
    samples = f" on {wording.counted(first.count, 'sample')}" if one_set else ""
    threats = f" ({', '.join(shared)})" if shared else ""
    return f"{subject} in percent{samples}{threats}. Each figure under attack is an upper bound."


def _remarks(
    runs: Sequence[Run], rows: Sequence[list[Run]], columns: list[Column], one_set: bool
) -> Iterator[str]:
    if not one_set:
        yield "The rows were not all evaluated on the same samples."
    if any(run.result.judged < run.result.count for run in runs):
        yield "Samples that are labelled as their target are left out."
    if any(wording.only_distances(run.result.settings) for run in runs):
        yield "Distances are in the units of the inputs, and a misclassified sample counts as 0."
    if any(column.heading == WORST_CASE for column in columns):
        yield "The worst case counts a sample only if it survives every threat."
    same_cell = partial(grouped, alike=lambda a, b: (a.goal, a.threat) == (b.goal, b.threat))
    if any(len(same_cell(row)) < len(row) for row in rows):
        yield "Where a model met one threat in several runs, each sample counts at its worst."
