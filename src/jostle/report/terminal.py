"""Results in the terminal."""

from collections.abc import Sequence
from typing import Any

import rich.table
from rich.console import Console
from rich.text import Text

from jostle.report import breakdowns, facts, wording
from jostle.report.comparison import Comparison
from jostle.report.methods import sentence
from jostle.report.runs import Run
from jostle.report.tables import Cell, Table, Value, terminal_text
from jostle.results.measurement import CAVEAT, Measurement


def print_summary(result: Measurement, console: Console) -> None:
    def line(stressed: str, rest: str, look: str = "bold") -> Text:
        return Text.assemble(terminal_text(stressed, console, look), terminal_text(rest, console))

    columns = rich.table.Column(no_wrap=True), rich.table.Column(overflow="fold")
    summary = rich.table.Table.grid(*columns, padding=(0, 2))
    for label, figure, rest in facts.facts(result):
        summary.add_row(terminal_text(label, console), line(figure, rest))
    if len(result.curve) > 1 and (table := breakdowns.by_radius(result)):
        summary.add_row("By radius", table)
    console.print(summary)
    console.print(Text(result._caveat, "dim"))
    console.print(line("Methods: ", sentence(result)), soft_wrap=True)  # one line, to be copied
    for warning in result.warnings:
        console.print(line(f"Warning ({warning.code}): ", warning.message, "yellow"))
    _print_alarms(result, console)


def print_table(comparison: Comparison, console: Console) -> None:
    console.print(comparison._table)


def print_comparison(comparison: Comparison, console: Console) -> None:
    """Print the table of models by threats, each run, the paired tests and the worst case."""
    found, runs = comparison.to_dict(), comparison._runs
    unpaired = "Only runs with one question and one threat, at a radius, are tested in pairs."
    pairs = _pairs(found["pairs"]) if found["pairs"] else unpaired
    for part in (comparison._table, _runs(runs), pairs):
        console.print(part)
        console.print()
    if worst := found["worst_case"]:
        limits = facts.limits(worst["interval"], runs[0].result.judged)
        figure = wording.percent(worst["robust_accuracy"])
        console.print(Text.assemble("Worst case  ", (figure, "bold"), limits))
        console.print(Text(worst["meaning"]))
    console.print(Text(CAVEAT, "dim"))
    for number, run in enumerate(runs, 1):
        _print_alarms(run.result, console, f"Run {number} is ")


def _runs(runs: Sequence[Run]) -> Table:
    rows: list[list[Cell]] = []
    for number, run in enumerate(runs, 1):
        result, threat = run.result, wording.threat(run.result.settings)
        if not wording.plain_goal(result):
            threat += f", to {wording.success(result.settings)}"
        if wording.only_distances(result.settings):
            figure = f"median distance {wording.median(result)[0]}"
        else:
            figure = f"{wording.percent(result.robust_accuracy)} ({wording.span(result.interval)})"
        passes = Value(result.forward_passes + result.backward_passes, spec=",")
        time = Value(result.seconds, text=wording.duration(result.seconds))
        rows.append([str(number), run.folder_name, threat, figure, passes, time])
    return Table("", ["run", "folder", "threat", "figure (95 % interval)", "passes", "time"], rows)


def _pairs(pairs: Sequence[dict[str, Any]]) -> Table:
    def probability(p: float) -> Value:
        return Value(p, text=f"{p:.3g}" if p >= 1e-4 else "< 0.0001")

    rows: list[list[Cell]] = []
    for pair in pairs:
        low, high = pair["interval"]
        gap = Value(100 * pair["difference"], interval=(100 * low, 100 * high), spec="+.2f")
        tests = probability(pair["p_value"]), probability(pair["p_adjusted"])
        runs = f"{pair['first'] + 1} and {pair['second'] + 1}"
        rows.append([runs, pair["only_first"], pair["only_second"], gap, *tests])
    note = (
        "The difference is first minus second, in points, with a 95 % interval. p is from "
        f"McNemar's exact test, and Holm's p allows for {wording.counted(len(rows), 'test')}."
    )
    return Table(
        "", ["runs", "only first", "only second", "difference", "p", "Holm's p"], rows, note
    )


def _print_alarms(result: Measurement, console: Console, prefix: str = "") -> None:
    for heading, reason in wording.alarms(result).items():
        console.print(terminal_text(f"{prefix}{heading}: {reason}", console, "bold red"))
