"""Results in the terminal. Everything is printed as Text, so no name is ever read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from jostle.report import wording
from jostle.report.comparison import Comparison
from jostle.report.wording import counted, percent, printable, span
from jostle.results.result import CAVEAT, VERDICTS, Result


def print_summary(result: Result, console: Console) -> None:
    tally = {verdict: result.verdicts.count(verdict) for verdict in VERDICTS}
    facts: dict[str, RenderableType] = {
        "Clean accuracy": Text(percent(result.clean_accuracy)),
        "Robust accuracy": _figure(result.robust_accuracy, result.interval, result.count),
        "Threat": Text(wording.threat(result.settings)),
    }
    if result.expected_accuracy is not None:
        facts["Expected accuracy"] = Text(wording.expectation(result.expected_accuracy))
    if selection := result.settings["selection"]:
        facts["Samples"] = Text(selection)
    facts["Verdicts"] = Text(", ".join(f"{n:,} {verdict}" for verdict, n in tally.items() if n))
    facts["Work"] = Text(wording.work(result))
    if len(result.curve) > 1:
        facts["By radius"] = _table(
            ["eps", "robust", "95 % interval"],
            [
                [wording.radius(point.eps), percent(point.robust_accuracy), span(point.interval)]
                for point in result.curve
            ],
        )
    if result.audit:
        facts["Audit"] = Text(wording.audit(result.audit))
    console.print(_labelled(facts))
    console.print(Text(CAVEAT, "dim"))
    for warning in result.warnings:
        heading = (f"Warning ({printable(warning.code)}): ", "yellow")
        console.print(Text.assemble(heading, printable(warning.message)))
    _print_alarms(result, console)


def print_comparison(comparison: Comparison, console: Console) -> None:
    for table in (_runs(comparison), _figures(comparison), _pairs(comparison)):
        console.print(table)
        console.print()
    worst = _figure(comparison.worst_case, comparison.interval, comparison.count)
    console.print(_labelled({"Worst case": worst}))
    console.print(Text(comparison.meaning))
    console.print(Text(CAVEAT, "dim"))
    for number, run in enumerate(comparison.runs, 1):
        _print_alarms(run.result, console, f"Run {number} is ")


def _runs(comparison: Comparison) -> Table:
    rows = [
        [str(number), str(run.path), wording.threat(run.result.settings)]
        for number, run in enumerate(comparison.runs, 1)
    ]
    return _table(["run", "folder", "threat"], rows, words=("run", "folder", "threat"))


def _figures(comparison: Comparison) -> Table:
    rows = [
        [
            str(number),
            percent(result.clean_accuracy),
            percent(result.robust_accuracy),
            span(result.interval),
            f"{result.forward_passes + result.backward_passes:,}",
            wording.duration(result.seconds),
            ", ".join(wording.alarms(result)),
        ]
        for number, result in enumerate((run.result for run in comparison.runs), 1)
    ]
    headings = ["run", "clean", "robust", "95 % interval", "passes", "time", ""]
    return _table(headings, rows, words=("run", ""))


def _pairs(comparison: Comparison) -> Table:
    rows = [
        [
            f"{pair.first + 1} and {pair.second + 1}",
            f"{pair.only_first:,}",
            f"{pair.only_second:,}",
            f"{pair.p_value:.3g}" if pair.p_value >= 1e-4 else "< 0.0001",
        ]
        for pair in comparison.pairs
    ]
    headings = ["runs", "stand in first only", "in second only", "p (exact McNemar)"]
    table = _table(headings, rows, words=("runs",))
    if len(rows) > 1:
        table.caption = Text(f"p is not corrected for making {counted(len(rows), 'test')}.", "dim")
    return table


def _figure(share: float, interval: tuple[float, float], count: int) -> Text:
    rest = f" at most (95 % interval {span(interval)}, n = {count:,})"
    return Text.assemble((percent(share), "bold"), rest)


def _print_alarms(result: Result, console: Console, prefix: str = "") -> None:
    for heading, reason in wording.alarms(result).items():
        console.print(Text(f"{prefix}{heading}: {printable(reason)}", "bold red"))


def _labelled(facts: dict[str, RenderableType]) -> Table:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, fact in facts.items():
        grid.add_row(label, fact)
    return grid


def _table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], words: Sequence[str] = ()
) -> Table:
    """The columns named in `words` are aligned to the left, and numbers to the right."""
    table = Table(box=None, pad_edge=False, header_style="dim", caption_justify="left")
    for heading in headings:
        table.add_column(heading, justify="left" if heading in words else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
