"""Results as HTML: a page that needs neither scripts nor a network, and a notebook's view."""

import base64
from functools import cache, partial
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jostle.data.samples import Samples
from jostle.report import breakdowns, methods, recipe, wording
from jostle.report.facts import facts
from jostle.report.folders import without_folders
from jostle.report.gallery import shown_examples
from jostle.results.measurement import Measurement

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_page(result: Measurement, data: Samples, gallery: bool = True) -> str:
    """`data` is what was evaluated. Only the few inputs in the gallery are read."""
    result = without_folders(result)
    return render_template(
        "page.html",
        result=result,
        chart=partial(_chart, result),
        classes=breakdowns.by_class(result, data),
        class_name=lambda label: breakdowns.class_name(result, data, int(label)),
        examples=shown_examples(result, data) if gallery else None,
    )


def result_view(result: Measurement) -> str:
    return render_template("notebook.html", result=without_folders(result))


def render_template(name: str, **values: object) -> str:
    """Fill in a template, which escapes all that it is given."""
    return _environment().get_template(name).render(**values)


def _chart(result: Measurement, kind: str) -> str:
    """One of the result's plots, as a data URI."""
    from jostle.report import drawing, plots  # matplotlib takes a while to import

    def draw(figure: "Figure") -> None:
        figure.set(size_inches=(4.4, 2.8), facecolor="none")
        axes = figure.add_axes((0.15, 0.17, 0.8, 0.74), facecolor="none")
        plots.plot_result(result, kind, axes, None)

    svg = drawing.render(draw, ["svg"])["svg"]
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("jostle.report"),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, breakdowns=breakdowns, recipe=recipe, facts=facts)
    environment.filters |= {
        "methods": methods.sentence,
        "percent": wording.percent,
        "span": wording.span,
        "counted": wording.counted,
        "thousands": "{:,}".format,
    }
    return environment


def _printable(value: object) -> object:
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return wording.printable(str(value)) if plain else value
