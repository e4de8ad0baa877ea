"""What a study finds, and the files that it is written to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jostle.files import write_whole
from jostle.report.escaping import markdown_text
from jostle.studies.figures import Drawing, render
from jostle.studies.tables import Table


@dataclass(frozen=True)
class Outcome:
    """The keys of `tables` and `figures` become parts of file names."""

    notes: Sequence[str]
    """Plain sentences: what was measured, and what a reader must know to judge it."""
    tables: Mapping[str, Table]
    figures: Mapping[str, Drawing]


def write_outcome(name: str, outcome: Outcome, out: Path) -> Path:
    """Write NAME.md with everything, and NAME-KEY.csv, .tex, .png and .pdf. Gives the first."""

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
    return out / f"{name}.md"
