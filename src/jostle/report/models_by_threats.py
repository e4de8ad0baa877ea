"""The table with a row for each model and a column for each threat."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch

from jostle.report import wording
from jostle.report.runs import Run, by_model, by_test, data_difference, grouped, numbered
from jostle.report.tables import Flag, Table, Value
from jostle.results.measurement import Measurement

_FLAGS = (
    Flag("*", "partial", "A limit ended the search early, so the figure may be too high."),
    Flag("!", "unreliable", "A warning says that the figure may be far too high.", r"\dagger"),
)
_MISSING = Value(math.nan, text="-")
_WORST_CASE = "Worst case"

_Reading = Callable[[list[Run]], Value]
"""Makes a cell from one model's runs."""


def models_by_threats(runs: Sequence[Run]) -> Table:
    names, models = zip(*by_model(runs), strict=True)
    first, *others = (wording.qualifiers(run.result.settings) for run in runs)
    shared = [words for words in first if all(words in own for own in others)]
    columns: dict[str, Sequence[str | Value]] = {"Model": names}
    if not _same_samples(runs):
        columns["Samples"] = [Value(model[0].result.count, spec=",") for model in models]
    goals = grouped(runs, lambda one, other: one.goal == other.goal)
    for question, goal in zip(_questions(goals), goals, strict=True):
        for heading, column, read in _columns(goal, shared):
            found = ([run for run in model if run in column] for model in models)
            cells = [read(own) if own else _MISSING for own in found]
            if any(cell is not _MISSING for cell in cells):
                columns[f"{question}: {heading}" if question else heading] = cells
    note = " ".join(_notes(runs, models, list(columns), shared))
    return Table("", list(columns), list(zip(*columns.values(), strict=True)), note)


def standing(runs: Sequence[Run]) -> int:
    """Count the samples that survive all of the runs."""
    return int(torch.stack([run.result.survivors for run in runs]).all(0).sum())


def _questions(goals: list[list[Run]]) -> list[str]:
    """Head each goal's columns, unless all runs ask for plain robust accuracy."""
    results = [goal[0].result for goal in goals]
    asked, headings = [result.question for result in results], []
    for result in results:
        if wording.plain_goal(result):
            headings.append("any wrong class" if len(goals) > 1 else "")
        elif asked.count(result.question) > 1:
            rejecting = wording.named(result.settings, *result.settings.get("reject", ()))
            detail = f"reject class {rejecting}" if rejecting else wording.success(result.settings)
            headings.append(f"{result.question} ({detail})")
        else:
            headings.append(result.question)
    return numbered(map(wording.capital, headings))


def _columns(goal: list[Run], shared: list[str]) -> Iterator[tuple[str, list[Run], _Reading]]:
    """For each column under one goal, give its heading, its runs, and how to read them."""
    first, threats = goal[0].result, by_test(goal)
    clean = "Clean" if wording.plain_goal(first) else "Clean accuracy"
    yield clean, goal, lambda own: _share(own[0].result.clean_accuracy)
    if first.clean_rejected is not None:
        yield "Clean rejected", goal, lambda own: _share(own[0].result.clean_rejected or 0)
    headings = numbered(_heading(threat[0].result, shared) for threat in threats)
    columns = dict(zip(headings, threats, strict=True))
    bounded = {h: t for h, t in columns.items() if not wording.only_distances(t[0].result.settings)}
    yield from ((heading, threat, _robust) for heading, threat in bounded.items())
    if len(bounded) > 1:
        runs = [run for threat in bounded.values() for run in threat]
        # A model that missed one of the threats has no worst case.
        yield _WORST_CASE, runs, lambda own: _robust(own, tests=len(bounded))
    yield from ((heading, t, _median) for heading, t in columns.items() if heading not in bounded)


def _heading(result: Measurement, shared: list[str]) -> str:
    settings = result.settings
    own = [words for words in wording.qualifiers(settings) if words not in shared]
    if wording.only_distances(settings):
        return ", ".join([f"Median {settings['norm']} distance", *own])
    return ", ".join([wording.region(settings).replace(", eps", ""), *own])


def _share(share: float, flags: tuple[Flag, ...] = ()) -> Value:
    return Value(share, text=f"{100 * share:.2f}", flags=flags)


def _robust(runs: list[Run], tests: int = 1) -> Value:
    if len(by_test(runs)) < tests:
        return _MISSING
    return _share(standing(runs) / runs[0].result.judged, _flags(runs))


def _median(runs: list[Run]) -> Value:
    median = float(torch.stack([run.result.distances for run in runs]).amin(0).nanmedian())
    return Value(median, text=wording.distance(median, runs[0].result.settings), flags=_flags(runs))


def _flags(runs: list[Run]) -> tuple[Flag, ...]:
    """Under each threat, one sound run clears the others, since they can only lower its figure."""
    raised: set[str] = set()
    for threat in by_test(runs):
        if all(alarms := [wording.alarms(run.result) for run in threat]):
            raised.update(*alarms)
    return tuple(flag for flag in _FLAGS if flag.name.upper() in raised)


def _same_samples(runs: Sequence[Run]) -> bool:
    return not any(data_difference(runs[0], run) for run in runs)


def _notes(
    runs: Sequence[Run], models: Sequence[list[Run]], headings: Sequence[str], shared: list[str]
) -> Iterator[str]:
    results = [run.result for run in runs]
    plain = all(map(wording.plain_goal, results))
    subject = "Clean and robust accuracy" if plain else "Accuracy"
    samples = f" on {wording.counted(results[0].count, 'sample')}" if _same_samples(runs) else ""
    threats = f" ({', '.join(shared)})" if shared else ""
    yield f"{subject} in percent{samples}{threats}. Each figure under attack is an upper bound."
    if not samples:
        yield "The rows were not all evaluated on the same samples."
    if any(result.judged < result.count for result in results):
        yield "Samples that are labelled as their target are left out."
    if any(wording.only_distances(result.settings) for result in results):
        yield "Distances are in the units of the inputs, and a misclassified sample counts as 0."
    if any(heading.endswith(_WORST_CASE) for heading in headings):
        yield "The worst case counts a sample only if it survives every threat."
    if any(len(by_test(model)) < len(model) for model in models):
        yield "Where a model met one threat in several runs, each sample counts at its worst."
