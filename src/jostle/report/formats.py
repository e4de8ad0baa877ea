"""The table of models by threats as Markdown, CSV and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from itertools import groupby

from jostle.report.escaping import latex_text, markdown_text, spreadsheet_text
from jostle.report.grid import FLAGS, Cell, Grid

_SIGNS = {"partial": "*", "unreliable": "!"}
_LATEX_SIGNS = {"partial": "*", "unreliable": r"\dagger"}
_LATEX_NORMS = {"Linf": r"$\ell_\infty$", "L2": r"$\ell_2$", "L1": r"$\ell_1$", "L0": r"$\ell_0$"}


def plain(grid: Grid) -> tuple[list[str], list[list[str]], str]:
    """The headings, the rows and the caption, in text that is not yet escaped."""
    headings = ["Model", *(column.title for column in grid.columns)]
    rows = [
        [name, *(cell.text + _signs(cell, _SIGNS) if cell else "-" for cell in cells)]
        for name, cells in grid.rows
    ]
    legend = [f"{_SIGNS[flag]} {flag.capitalize()}. {FLAGS[flag]}" for flag in grid.flags]
    return headings, rows, " ".join([*grid.notes, *legend])


def markdown(grid: Grid) -> str:
    def line(texts: Iterable[str]) -> str:
        return f"| {' | '.join(map(markdown_text, texts))} |"

    headings, rows, caption = plain(grid)
    rule = "|---" + "|--:" * len(grid.columns) + "|"
    return "\n".join([line(headings), rule, *map(line, rows), "", markdown_text(caption), ""])


def spreadsheet(grid: Grid) -> str:
    """Shares are not rounded, and flags get a column of their own, so that numbers stay numbers."""
    columns: list[list[object]] = [["Model", *map(spreadsheet_text, grid.names)]]
    for column in grid.columns:
        values = (c.value if c and math.isfinite(c.value) else None for c in column.cells)
        columns.append([column.title, *values])
        if any(flags := [" ".join(cell.flags) if cell else "" for cell in column.cells]):
            columns.append([f"{column.title} flags", *flags])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def latex(grid: Grid) -> str:
    legend = [
        f"$^{{{_LATEX_SIGNS[flag]}}}${flag.capitalize()}. {FLAGS[flag]}" for flag in grid.flags
    ]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{' '.join([*map(latex_text, grid.notes), *legend])}}}",
        r"\label{tab:robustness}",
        r"\smallskip",
        rf"\begin{{tabular}}{{l{'r' * len(grid.columns)}}}",
        r"\toprule",
        *_latex_questions(grid),
        _latex_line(["Model", *(_latex_heading(column.heading) for column in grid.columns)]),
        r"\midrule",
        *(_latex_line([_latex_name(name), *map(_latex_cell, cells)]) for name, cells in grid.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def _signs(cell: Cell, signs: Mapping[str, str]) -> str:
    return "".join(signs[flag] for flag in cell.flags)


def _latex_line(texts: Iterable[str]) -> str:
    return " & ".join(texts) + r" \\"


def _latex_name(name: str) -> str:
    """After a rule of booktabs, a parenthesis could be read as its argument."""
    return ("{}" if name.startswith("(") else "") + latex_text(name)


def _latex_heading(heading: str) -> str:
    text = re.sub(r"(?<=\d) x (?=\d)", r"$\\times$", latex_text(heading))
    return re.sub(rf"\b({'|'.join(_LATEX_NORMS)})\b", lambda found: _LATEX_NORMS[found[0]], text)


def _latex_cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    # The signs take no width, so that the digits of a column stay aligned.
    signs = rf"\rlap{{$^{{{_signs(cell, _LATEX_SIGNS)}}}$}}" if cell.flags else ""
    return latex_text(cell.text) + signs


def _latex_questions(grid: Grid) -> list[str]:
    """A heading that spans the columns of each question."""
    spans, rules, start = [""], "", 2
    for question, columns in groupby(grid.columns, lambda column: column.question):
        width = len(list(columns))
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{latex_text(question)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}" if question else ""
        start += width
    return [_latex_line(spans), rules] if rules else []
