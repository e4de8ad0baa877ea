"""What a study finds, and the files that it is written to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jostle.files import write_whole
from jostle.report.drawing import Drawing, render
from jostle.report.escaping import markdown_text
from jostle.report.tables import Table

SPREAD_NOTE = (
    "± is the standard deviation over seeds; an attack with nothing random in it runs once. "
    "Differences are in points, first minus second, with a paired 95 % interval."
)


@dataclass(frozen=True)
class Outcome:
    """The keys of `tables` and `figures` become parts of file names."""

    notes: Sequence[str]
    """Plain sentences: what was measured, and what a reader must know to judge it."""
    tables: Mapping[str, Table]
    figures: Mapping[str, Drawing]


def write_outcome(name: str, outcome: Outcome, out: Path) -> None:
    """Write NAME.md with everything, and NAME-KEY.csv, .tex, .png and .pdf."""

    def write_text(file: str, text: str) -> None:
        write_whole(out / file, text.encode(errors="backslashreplace"))

    page = [f"# {name}\n", *(f"{markdown_text(note)}\n" for note in outcome.notes)]
    for key, table in outcome.tables.items():
        write_text(f"{name}-{key}.csv", table.csv())
        write_text(f"{name}-{key}.tex", table.latex())
        page.append(table.markdown())
    for key, drawing in outcome.figures.items():
        for suffix, content in render(drawing).items():
            write_whole(out / f"{name}-{key}.{suffix}", content)
        page.append(f"![{key}]({name}-{key}.png)\n")
    write_text(f"{name}.md", "\n".join(page))


def replaceable_files(name: str, out: Path) -> list[Path]:
    """List the files in `out` that are named like those that the study `name` writes."""
    patterns = (f"{name}.md", *(f"{name}-*.{suffix}" for suffix in ("csv", "tex", "png", "pdf")))
    return [path for pattern in patterns for path in out.glob(pattern)]
