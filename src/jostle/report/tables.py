"""One table that can be written to a terminal, Markdown, LaTeX and CSV.

    table = Table("Accuracy", ["model", "robust (%)"], [["ours", Value(53.1, sd=0.4)]])
    console.print(table)
    text = table.markdown()  # or latex() or csv(). For HTML, see templates/table.html.

Give every text as it is. Each format escapes it, so that a user's text never acts as markup, as
a spreadsheet's formula or as a terminal's escape. `terminal_text` does that outside a table.
"""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import rich.table
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from jostle.report.escaping import latex_text, markdown_text, spreadsheet_text
from jostle.report.wording import capital, printable

_LATEX_NORMS = {"Linf": r"$\ell_\infty$", "L2": r"$\ell_2$", "L1": r"$\ell_1$", "L0": r"$\ell_0$"}


@dataclass(frozen=True)
class Flag:
    """A `sign` after a number, which the table's caption explains. A CSV file gives its `name`."""

    sign: str
    name: str
    meaning: str
    latex_sign: str = "*"


@dataclass(frozen=True)
class Value:
    """A number that is shown as in `53.10 ± 0.40 [52.00, 54.20]*`, and is not rounded in CSV.

    Attributes:
        spec: How to show the numbers, as for `format`.
        text: What to show in their place, such as "8/255".
    """

    mean: float
    sd: float | None = None
    interval: tuple[float, float] | None = None
    spec: str = ".2f"
    text: str | None = None
    flags: tuple[Flag, ...] = ()

    def __str__(self) -> str:
        if self.text is not None:
            return self.text
        text = f"{self.mean:{self.spec}}"
        if self.sd is not None:
            text += f" ± {self.sd:{self.spec.lstrip('+')}}"
        if self.interval is not None:
            text += f" [{self.interval[0]:{self.spec}}, {self.interval[1]:{self.spec}}]"
        return text


Cell = str | float | Value | None
"""None is an empty cell. A column without any `str` is aligned to the right."""


@dataclass(frozen=True)
class Table:
    """Rows of cells under the headings `columns`, with a `title` above and a `note` below."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table = rich.table.Table(box=None, pad_edge=False, header_style="dim")
        for heading, side in zip(self.columns, self.sides(), strict=True):
            justify: rich.console.JustifyMethod = "right" if side == "right" else "left"
            table.add_column(terminal_text(heading, console), justify=justify, overflow="fold")
        for row in self.texts():
            table.add_row(*(terminal_text(text, console) for text in row))
        if self.title:
            yield terminal_text(self.title, console, "bold")
        yield table
        if caption := self.caption():
            yield terminal_text(caption, console, "dim")

    def markdown(self) -> str:
        """A GitHub table. The title is a heading of the second level."""

        def line(cells: Sequence[Cell]) -> str:
            return f"| {' | '.join(map(_markdown_cell, cells))} |"

        rule = "".join("|--:" if side == "right" else "|---" for side in self.sides()) + "|"
        parts = [
            self.title and f"## {markdown_text(self.title)}",
            "\n".join([line(self.columns), rule, *map(line, self.rows)]),
            markdown_text(self.caption()),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def latex(self, label: str = "") -> str:
        """A float that needs no package. It takes the rules of booktabs if that is loaded."""
        caption = [latex_text(text) for text in (self.title, self.note) if text]
        caption += [
            f"$^{{{flag.latex_sign}}}${latex_text(_legend(flag))}" for flag in self._flags()
        ]
        lines = [
            r"\begin{table}",
            "".join(rf"\providecommand{{\{at}rule}}{{\hline}}" for at in ("top", "mid", "bottom")),
            r"\centering",
            rf"\caption{{{' '.join(caption)}}}" + (label and rf"\label{{{label}}}"),
            r"\smallskip",
            rf"\begin{{tabular}}{{{''.join(side[0] for side in self.sides())}}}",
            r"\toprule",
            _latex_line(map(_latex_heading, self.columns)),
            r"\midrule",
            *(_latex_line(map(_latex_cell, row)) for row in self.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join([*lines, ""])

    def csv(self) -> str:
        """Unrounded numbers, empty if not finite. Spreads, intervals and flags get own columns."""
        columns = [
            column
            for number, heading in enumerate(self.columns)
            for column in _csv_columns(heading, [row[number] for row in self.rows])
        ]
        text = io.StringIO()
        rows = zip(*columns, strict=True)
        csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
        return text.getvalue()

    def texts(self) -> list[list[str]]:
        """The rows as people see them, not yet escaped for any format."""
        return [list(map(_shown, row)) for row in self.rows]

    def sides(self) -> list[str]:
        """How each column is aligned."""
        return [
            "left" if any(isinstance(row[number], str) for row in self.rows) else "right"
            for number in range(len(self.columns))
        ]

    def caption(self) -> str:
        """The note, and what the flags mean."""
        legend = (f"{flag.sign} {_legend(flag)}" for flag in self._flags())
        return " ".join([self.note, *legend]).strip()

    def _flags(self) -> list[Flag]:
        values = (cell for row in self.rows for cell in row if isinstance(cell, Value))
        return list(dict.fromkeys(flag for value in values for flag in value.flags))


def terminal_text(text: str, console: Console, style: str = "") -> Text:
    """`text` for `console.print`, free of markup, escapes and what the console cannot encode."""
    encoded = printable(text).encode(console.encoding, "backslashreplace")
    return Text(encoded.decode(console.encoding), style)


def _shown(cell: Cell) -> str:
    signs = "".join(flag.sign for flag in cell.flags) if isinstance(cell, Value) else ""
    return "" if cell is None else printable(f"{cell}{signs}")


def _legend(flag: Flag) -> str:
    return f"{capital(flag.name)}. {flag.meaning}"


def _markdown_cell(cell: Cell) -> str:
    only_numbers = isinstance(cell, Value) and cell.text is None
    return _shown(cell) if only_numbers else markdown_text(_shown(cell))


def _csv_columns(heading: str, cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    yield [heading, *(cell.mean if isinstance(cell, Value) else cell for cell in cells)]
    if not any(isinstance(cell, Value) for cell in cells):
        return
    values = [cell if isinstance(cell, Value) else Value(math.nan) for cell in cells]
    parts: dict[str, list[Cell]] = {
        "sd": [value.sd for value in values],
        "low": [value.interval[0] if value.interval else None for value in values],
        "high": [value.interval[1] if value.interval else None for value in values],
        "flags": [" ".join(flag.name for flag in value.flags) or None for value in values],
    }
    for name, part in parts.items():
        if any(cell is not None for cell in part):
            yield [f"{heading} {name}", *part]


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return spreadsheet_text(cell)
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _latex_line(texts: Iterable[str]) -> str:
    line = " & ".join(texts) + r" \\"
    return "{}" + line if line.startswith("(") else line  # or booktabs reads it as an argument


def _latex_heading(heading: str) -> str:
    text = re.sub(r"(?<=\d) x (?=\d)", r"$\\times$", latex_text(heading))
    return re.sub(rf"\b({'|'.join(_LATEX_NORMS)})\b", lambda found: _LATEX_NORMS[found[0]], text)


def _latex_cell(cell: Cell) -> str:
    if not isinstance(cell, Value):
        return latex_text(_shown(cell))
    text = latex_text(re.sub(r"(?<!e)-(?=\d)", "−", str(cell)))
    signs = "".join(flag.latex_sign for flag in cell.flags)
    return text + (signs and rf"\rlap{{$^{{{signs}}}$}}")  # without width, so digits stay aligned
