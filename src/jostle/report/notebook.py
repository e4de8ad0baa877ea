"""Results as a notebook shows them: small pieces of HTML in the notebook's own colours."""

from jostle.report import facts
from jostle.report.folders import without_folders
from jostle.report.tables import Table
from jostle.report.templating import render
from jostle.results.measurement import Measurement


def result_view(result: Measurement) -> str:
    result = without_folders(result)
    table = facts.by_radius(result)
    return render("notebook.html", result=result, facts=facts.facts(result), table=table)


def table_view(table: Table) -> str:
    return render("notebook.html", result=None, table=table)
