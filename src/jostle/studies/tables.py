"""A study's table as Markdown, CSV and LaTeX. Text stays text in each of them."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from jostle.report.escaping import latex_text, markdown_text, spreadsheet_text
from jostle.report.wording import printable
from jostle.studies.values import Value

Cell = str | int | Value | None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def markdown(self) -> str:
        def line(cells: Sequence[Cell]) -> str:
            texts = (markdown_text(c) if isinstance(c, str) else shown(c) for c in cells)
            return f"| {' | '.join(texts)} |"

        rule = "".join("|--:" if numeric else "|---" for numeric in self.numeric()) + "|"
        lines = [f"## {markdown_text(self.title)}", "", line(self.columns), rule]
        return "\n".join([*lines, *map(line, self.rows), ""])

    def latex(self) -> str:
        def line(cells: Sequence[Cell]) -> str:
            return " & ".join(map(_latex_cell, cells)) + r" \\"

        alignment = "".join("r" if numeric else "l" for numeric in self.numeric())
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex_cell(self.title)}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\hline", line(self.columns), r"\hline", *map(line, self.rows), r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join([*lines, ""])

    def csv(self) -> str:
        """Numbers are not rounded. A spread or an interval gets columns of its own."""
        columns = [
            column
            for number, name in enumerate(self.columns)
            for column in _csv_columns(name, [row[number] for row in self.rows])
        ]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [spreadsheet_text(c) if isinstance(c, str) else c for c in row]
            for row in zip(*columns, strict=True)
        )
        return text.getvalue()

    def numeric(self) -> list[bool]:
        return [
            not any(isinstance(row[number], str) for row in self.rows)
            for number in range(len(self.columns))
        ]


def shown(cell: Cell) -> str:
    return "" if cell is None else printable(str(cell))


def _latex_cell(cell: Cell) -> str:
    text = shown(cell)
    if isinstance(cell, Value):
        text = re.sub(r"(?<!e)-", "−", text)
    return latex_text(text)


def _csv_columns(name: str, cells: Sequence[Cell]) -> list[list[object]]:
    values = [cell if isinstance(cell, Value) else None for cell in cells]
    columns: list[list[object]] = [[name, *(c.mean if isinstance(c, Value) else c for c in cells)]]
    if any(value and value.sd is not None for value in values):
        columns.append([f"{name} sd", *(value and value.sd for value in values)])
    if any(value and value.interval for value in values):
        for end, word in enumerate(("low", "high")):
            ends = (value.interval[end] if value and value.interval else None for value in values)
            columns.append([f"{name} {word}", *ends])
    return columns
