"""The table with a row for each model and a column for each threat."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from jostle.report import wording
from jostle.report.goal import goal_words
from jostle.report.runs import Run, by_model, data_difference, grouped, numbered, same_test
from jostle.report.tables import Flag, Table, Value
from jostle.results.measurement import Measurement

_FLAGS = (
    Flag("*", "partial", "A limit ended the search early, so the figure may be too high."),
    Flag("!", "unreliable", "A warning says that the figure may be far too high.", r"\dagger"),
)
_MISSING = Value(math.nan, text="-")
_WORST_CASE = "Worst case"

_Column = tuple[str, list[Value]]


def models_by_threats(runs: Sequence[Run]) -> Table:
    names, models = zip(*by_model(runs), strict=True)
    goals = grouped(runs, lambda a, b: a.goal == b.goal)
    shared = wording.shared_qualifiers([run.result.settings for run in runs])
    columns = [
        (question, *column)
        for question, goal in zip(_questions(goals), goals, strict=True)
        for column in _columns(goal, models, shared)
    ]
    if not _same_samples(runs):
        columns.insert(0, ("", "Samples", [Value(m[0].result.count, spec=",") for m in models]))
    questions, headings, cells = zip(("", "Model", names), *columns, strict=True)
    note = " ".join(_notes(runs, models, headings, shared))
    return Table("", headings, list(zip(*cells, strict=True)), note, groups=questions)


def standing(results: Sequence[Measurement]) -> int:
    """Count the samples that survive all of the runs."""
    return int(torch.stack([result.survivors for result in results]).all(0).sum())


def _questions(goals: list[list[Run]]) -> list[str]:
    """Head each goal's columns, unless all runs ask for plain robust accuracy."""
    results = [goal[0].result for goal in goals]
    asked, headings = [result.question for result in results], []
    for result in results:
        words = goal_words(result.settings)
        if words.plain:
            headings.append("any wrong class" if len(goals) > 1 else "")
        elif words.detail and asked.count(result.question) > 1:
            headings.append(f"{result.question} ({words.detail})")
        else:
            headings.append(result.question)
    return numbered(map(wording.capital, headings))


def _columns(goal: list[Run], models: Sequence[list[Run]], shared: list[str]) -> Iterator[_Column]:
    def cells(runs: list[Run], read: Callable[[list[Measurement]], Value]) -> list[Value]:
        found = ([run.result for run in model if run in runs] for model in models)
        return [read(results) if results else _MISSING for results in found]

    first = goal[0].result
    clean = "Clean" if goal_words(first.settings).plain else "Clean accuracy"
    yield clean, cells(goal, lambda results: _share(results[0].clean_accuracy))
    if first.clean_rejected is not None:
        yield "Clean rejected", cells(goal, lambda results: _share(results[0].clean_rejected or 0))
    threats = grouped(goal, same_test)
    headings = numbered(_heading(threat[0].result, shared) for threat in threats)
    shares, medians = [], []
    for heading, threat in zip(headings, threats, strict=True):
        if wording.only_distances(threat[0].result.settings):
            medians.append((heading, cells(threat, _median)))
        else:
            shares.append((heading, cells(threat, _robust)))
    yield from shares
    if len(shares) > 1:
        runs = [run for run in goal if not wording.only_distances(run.result.settings)]
        parts = zip(*(column for _, column in shares), strict=True)
        worst = list(map(_worst_case, cells(runs, _robust), parts))
        if any(cell is not _MISSING for cell in worst):
            yield _WORST_CASE, worst
    yield from medians


def _heading(result: Measurement, shared: list[str]) -> str:
    settings = result.settings
    own = [words for words in wording.qualifiers(settings) if words not in shared]
    if wording.only_distances(settings):
        return ", ".join([f"Median {settings['norm']} distance", *own])
    return ", ".join([wording.region(settings).replace(", eps", ""), *own])


def _share(share: float, flags: tuple[Flag, ...] = ()) -> Value:
    return Value(share, text=f"{100 * share:.2f}", flags=flags)


def _robust(results: list[Measurement]) -> Value:
    return _share(standing(results) / results[0].judged, _flags(results))


def _median(results: list[Measurement]) -> Value:
    median = float(torch.stack([result.distances for result in results]).amin(0).nanmedian())
    return Value(median, text=wording.distance(median, results[0].settings), flags=_flags(results))


def _flags(results: list[Measurement]) -> tuple[Flag, ...]:
    """Flag runs under one threat. One sound run clears the others, as they only lower it."""
    each = [wording.alarms(result) for result in results]
    raised = {word.lower() for alarms in each for word in alarms} if all(each) else set()
    return tuple(flag for flag in _FLAGS if flag.name in raised)


def _worst_case(over_all: Value, threats: Sequence[Value]) -> Value:
    """Take on the flags of every threat. A model that missed one has no worst case."""
    if any(cell is _MISSING for cell in threats):
        return _MISSING
    flags = tuple(flag for flag in _FLAGS if any(flag in cell.flags for cell in threats))
    return replace(over_all, flags=flags)


def _same_samples(runs: Sequence[Run]) -> bool:
    return not any(data_difference(runs[0], run) for run in runs)


def _notes(
    runs: Sequence[Run], models: Sequence[list[Run]], headings: Sequence[str], shared: list[str]
) -> Iterator[str]:
    results = [run.result for run in runs]
    plain = all(goal_words(result.settings).plain for result in results)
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
    if _WORST_CASE in headings:
        yield "The worst case counts a sample only if it survives every threat."
    if any(len(grouped(model, same_test)) < len(model) for model in models):
        yield "Where a model met one threat in several runs, each sample counts at its worst."
