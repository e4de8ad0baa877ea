"""A result's summary in words, for the terminal, a notebook and the page."""

from collections.abc import Iterator

from jostle.report import curves, wording
from jostle.report.goal import goal_words
from jostle.report.tables import Table, Value
from jostle.report.wording import percent, span
from jostle.results.measurement import VERDICTS, Measurement


def facts(result: Measurement) -> Iterator[tuple[str, str, str]]:
    """Each label, the figure to stress, if any, and the rest."""
    settings = result.settings
    yield "Clean accuracy", "", percent(result.clean_accuracy)
    if result.clean_rejected is not None:
        yield "Clean rejected", "", percent(result.clean_rejected)
    if not wording.only_distances(settings):
        figure = percent(result.robust_accuracy)
        yield wording.capital(result.question), figure, limits(result.interval, result.judged)
    if settings.get("smallest"):
        figure, rest = wording.median(result)
        yield "Median distance", figure, f" {rest} (n = {result.judged:,})"
    yield "Threat", "", wording.threat(settings)
    if not (goal := goal_words(settings)).plain:
        yield "Attacker's goal", "", f"to make the model {goal.success}"
    if answers := settings.get("black_box"):
        yield "Access", "", f"black box, {'labels' if answers == 'labels' else 'scores'} only"
    if result.expected_accuracy is not None:
        yield "Expected accuracy", "", wording.expectation(result.expected_accuracy)
    if settings["selection"]:
        yield "Samples", "", settings["selection"]
    tally = {verdict: result.verdicts.count(verdict) for verdict in VERDICTS}
    yield "Verdicts", "", ", ".join(f"{n:,} {verdict}" for verdict, n in tally.items() if n)
    yield "Work", "", wording.work(result)
    if result.check:
        yield "Check", "", f"{wording.check(result.check)}."
    if result.audit:
        yield "Audit", "", wording.audit(result.audit)


def limits(interval: tuple[float, float], count: int) -> str:
    return f" at most (95 % interval {span(interval)}, n = {count:,})"


def by_radius(result: Measurement, from_zero: bool = False) -> Table | None:
    """The figure at each radius, or None where one radius is all that is known."""
    settings = result.settings
    points = curves.listed_points(result) if from_zero or settings.get("smallest") else result.curve
    rows = [
        (wording.size(point.eps, settings), _share(point.robust_accuracy), span(point.interval))
        for point in points
    ]
    columns = ["eps", goal_words(settings).column, "95 % interval"]
    return Table("", columns, rows) if len(rows) > 1 else None


def by_stage(result: Measurement) -> Table:
    rows = [(m.stage, Value(m.passes, spec=","), _share(m.robust_accuracy)) for m in result.history]
    return Table("", ["stage", "passes", goal_words(result.settings).column], rows)


def _share(share: float) -> Value:
    return Value(share, text=percent(share))
