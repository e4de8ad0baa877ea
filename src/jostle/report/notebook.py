"""Results as a notebook shows them: small pieces of HTML in the notebook's own colours."""

from collections.abc import Sequence

from jostle.report import facts
from jostle.report.templating import render
from jostle.results.measurement import Measurement


def result_view(result: Measurement) -> str:
    headings, rows = facts.by_radius(result)
    return render(
        "notebook.html", result=result, facts=facts.facts(result), headings=headings, rows=rows
    )


def table_view(headings: Sequence[str], rows: Sequence[Sequence[str]], caption: str) -> str:
    return render("notebook.html", result=None, headings=headings, rows=rows, caption=caption)
