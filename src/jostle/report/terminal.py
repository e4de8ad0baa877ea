"""Results in the terminal. Everything is printed as Text, so no name is ever read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from jostle.report import facts, formats, wording
from jostle.report.comparison import Comparison
from jostle.report.methods import sentence
from jostle.report.runs import Run, grouped, same_question
from jostle.report.wording import counted, percent, printable, span
from jostle.results.measurement import CAVEAT, Measurement


def print_summary(result: Measurement, console: Console) -> None:
    lines: dict[str, RenderableType] = {
        label: Text.assemble((figure, "bold"), rest) for label, figure, rest in facts.facts(result)
    }
    headings, rows = facts.by_radius(result)
    if rows:
        lines["By radius"] = _table(headings, rows)
    console.print(_labelled(lines))
    console.print(Text(result._caveat, "dim"))
    # On one line, so that it can be copied.
    console.print(Text.assemble(("Methods: ", "bold"), sentence(result)), soft_wrap=True)
    for warning in result.warnings:
        heading = (f"Warning ({printable(warning.code)}): ", "yellow")
        console.print(Text.assemble(heading, printable(warning.message)))
    _print_alarms(result, console)


def print_table(comparison: Comparison, console: Console) -> None:
    headings, rows, caption = formats.plain(comparison._grid)
    console.print(_table(headings, rows, words=headings[:1]))
    console.print(Text(caption, "dim"))


def print_comparison(comparison: Comparison, console: Console) -> None:
    paired, runs = comparison.to_dict(), list(enumerate(comparison._runs, 1))
    print_table(comparison, console)
    questions = grouped(runs, lambda one, other: same_question(one[1], other[1]))
    pairs = [_pairs(paired["pairs"])] if paired["pairs"] else []
    for table in (_runs(runs), *map(_figures, questions), *pairs):
        console.print()
        console.print(table)
    console.print()
    if worst := paired["worst_case"]:
        first = runs[0][1].result
        about = "" if wording.has_plain_goal(first.settings) else f" ({first.question})"
        limits = facts.limits(worst["interval"], first.judged)
        figure = Text.assemble((percent(worst["robust_accuracy"]), "bold"), limits)
        console.print(_labelled({f"Worst case{about}": figure}))
        console.print(Text(worst["meaning"]))
    else:
        console.print(Text("Only runs that ask the same question at a radius are paired."))
    console.print(Text(CAVEAT, "dim"))
    for number, run in runs:
        _print_alarms(run.result, console, f"Run {number} is ")


def _runs(runs: Sequence[tuple[int, Run]]) -> Table:
    rows = [[str(n), str(run.path or ""), wording.threat(run.result.settings)] for n, run in runs]
    return _table(["run", "folder", "threat"], rows, words=("run", "folder", "threat"))


def _figures(runs: Sequence[tuple[int, Run]]) -> Table:
    """Of runs that ask one question."""
    settings = runs[0][1].result.settings
    median = wording.only_distances(settings)
    rows = [
        [
            str(number),
            percent(result.clean_accuracy),
            wording.median(result)[0] if median else percent(result.robust_accuracy),
            *([] if median else [span(result.interval)]),
            f"{result.forward_passes + result.backward_passes:,}",
            wording.duration(result.seconds),
            ", ".join(wording.alarms(result)),
        ]
        for number, result in ((number, run.result) for number, run in runs)
    ]
    figure = ["median distance"] if median else [wording.short_label(settings), "95 % interval"]
    table = _table(["run", "clean", *figure, "passes", "time", ""], rows, words=("run", ""))
    if not wording.has_plain_goal(settings):
        table.title = Text(wording.capital(wording.full_question(runs[0][1].result)))
    return table


def _pairs(pairs: Sequence[dict[str, Any]]) -> Table:
    rows = [
        [
            f"{pair['first'] + 1} and {pair['second'] + 1}",
            f"{pair['only_first']:,}",
            f"{pair['only_second']:,}",
            f"{pair['p_value']:.3g}" if pair["p_value"] >= 1e-4 else "< 0.0001",
        ]
        for pair in pairs
    ]
    headings = ["runs", "stand in first only", "in second only", "p (exact McNemar)"]
    table = _table(headings, rows, words=("runs",))
    if len(rows) > 1:
        table.caption = Text(f"p is not corrected for making {counted(len(rows), 'test')}.", "dim")
    return table


def _print_alarms(result: Measurement, console: Console, prefix: str = "") -> None:
    for heading, reason in wording.alarms(result).items():
        console.print(Text(f"{prefix}{heading}: {printable(reason)}", "bold red"))


def _labelled(lines: dict[str, RenderableType]) -> Table:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, fact in lines.items():
        grid.add_row(label, fact)
    return grid


def _table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], words: Sequence[str] = ()
) -> Table:
    """The columns named in `words` are aligned to the left, and numbers to the right."""
    table = Table(box=None, pad_edge=False, header_style="dim", caption_justify="left")
    table.title_justify = "left"
    for heading in headings:
        table.add_column(
            Text(heading), justify="left" if heading in words else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
