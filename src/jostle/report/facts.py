"""A result's summary in words, for the terminal, a notebook and the page."""

from collections.abc import Iterator

from jostle.report import wording
from jostle.report.wording import percent, span
from jostle.results.measurement import VERDICTS, Audit, Measurement


def facts(result: Measurement) -> Iterator[tuple[str, str, str]]:
    """Give each line's label, its figure in bold if it has one, and the rest of its text."""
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
    if not wording.plain_goal(result):
        yield "Attacker's goal", "", f"to make the model {wording.success(settings)}"
    if settings.get("black_box"):
        yield "Access", "", f"black box, {wording.access(settings)} only"
    if result.expected_accuracy is not None:
        meaning = "at most, for a single draw of the random model under attack"
        yield "Expected accuracy", "", f"{percent(result.expected_accuracy)} {meaning}"
    if settings["selection"]:
        yield "Samples", "", settings["selection"]
    tally = {verdict: result.verdicts.count(verdict) for verdict in VERDICTS}
    yield "Verdicts", "", ", ".join(f"{n:,} {verdict}" for verdict, n in tally.items() if n)
    yield "Work", "", wording.work(result)
    if result.check:
        yield "Check", "", f"{wording.check(result.check)}."
    if result.audit:
        yield "Audit", "", _audit(result.audit)


def limits(interval: tuple[float, float], count: int) -> str:
    return f" at most (95 % interval {span(interval)}, n = {count:,})"


def _audit(found: Audit) -> str:
    met = f"{wording.counted(found.audited, 'survivor')} met the strongest ensemble"
    bound = (
        " With 95 % confidence, running it on the others would lower the figure by at most "
        f"{100 * found.bound:.2f} points."
    )
    return f"{met}, which broke {found.broken or 'none'}.{bound if found.bound else ''}"
