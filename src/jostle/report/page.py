"""One HTML page that holds all it shows, and needs neither scripts nor a network."""

from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jostle.data.samples import Samples
from jostle.report import charts, gallery, per_class, recipe, wording
from jostle.results.result import CAVEAT, VERDICTS, Result


def render_page(result: Result, data: Samples) -> str:
    """`data` is what was evaluated. Only the few inputs in the gallery are read."""
    points, sources = charts.known_points(result), result.settings["sources"]
    page = _environment().get_template("page.html")
    return page.render(
        result=result,
        model=_without_folders(sources.get("model", "")),
        data_name=PurePath(sources.get("data", "")).name,
        caveat=CAVEAT,
        verdicts={verdict: result.verdicts.count(verdict) for verdict in VERDICTS},
        work_chart=charts.work_chart(result),
        radius_chart=charts.radius_chart(result) if len(points) > 1 else None,
        points=points,
        classes=per_class.weakest_first(result),
        class_name=lambda label: wording.class_name(data.class_names, label) or f"class {label}",
        exhibits=gallery.exhibits(result, data),
        command=recipe.command(result.settings),
        settings=recipe.listed(result.settings),
    )


def _without_folders(model: str) -> str:
    """A hub's name keeps its slash."""
    return PurePath(model).name if ".py:" in model else model


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("jostle.report"),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["wording"] = wording
    environment.filters |= {
        "percent": wording.percent,
        "span": wording.span,
        "radius": wording.radius,
        "counted": wording.counted,
        "thousands": "{:,}".format,
    }
    return environment


def _printable(value: object) -> object:
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return wording.printable(str(value)) if plain else value
