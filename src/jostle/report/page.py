"""One HTML page that holds all it shows, and needs neither scripts nor a network."""

from pathlib import PurePath

from jostle.data.samples import Samples
from jostle.report import charts, curves, per_class, recipe, wording
from jostle.report.gallery import exhibits
from jostle.report.templating import render
from jostle.results.measurement import VERDICTS, Measurement


def render_page(result: Measurement, data: Samples, gallery: bool = True) -> str:
    """`data` is what was evaluated. Only the few inputs in the gallery are read."""
    settings, has_curve = result.settings, len(curves.known_points(result)) > 1
    only_distances = wording.only_distances(settings)
    return render(
        "page.html",
        result=result,
        only_distances=only_distances,
        label=wording.capital(result.question),
        short_label=wording.capital(wording.short_label(settings)),
        model=wording.model_name(settings),
        data_name=PurePath(settings["sources"].get("data", "")).name,
        verdicts={verdict: result.verdicts.count(verdict) for verdict in VERDICTS},
        work_chart=None if only_distances else charts.work_chart(result),
        radius_chart=charts.radius_chart(result) if has_curve else None,
        points=curves.listed_points(result),
        classes=per_class.weakest_first(result),
        class_name=lambda label: wording.class_name(data.class_names, label) or f"class {label}",
        exhibits=exhibits(result, data) if gallery else None,
        command=recipe.command(settings),
        settings=recipe.listed(settings),
    )
