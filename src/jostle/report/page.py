"""One HTML page that holds all it shows, and needs neither scripts nor a network."""

import io
import re
from typing import Literal

from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from jostle.data.samples import Samples
from jostle.report import classes, curves, drawing, facts, recipe, templating, wording
from jostle.report.folders import without_folders
from jostle.report.gallery import shown_examples
from jostle.report.goal import goal_words
from jostle.report.plots import plot_result
from jostle.results.measurement import Measurement

# Stand-ins for the style sheet's variables, which follow the reader's light or dark mode.
_ACCENT, _MUTED, _RULE = "#010101", "#020202", "#030303"
_VARIABLES = {_ACCENT: "var(--accent)", _MUTED: "var(--muted)", _RULE: "var(--rule)"}
_CHART_SETTINGS = {
    "axes.prop_cycle": f"cycler(color=['{_ACCENT}'])",
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), _MUTED),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    "grid.color": _RULE,
}


def render_page(result: Measurement, data: Samples, gallery: bool = True) -> str:
    """`data` is what was evaluated. Only the few inputs in the gallery are read."""
    result = without_folders(result)
    settings, only_distances = result.settings, wording.only_distances(result.settings)
    return templating.render(
        "page.html",
        result=result,
        goal=goal_words(settings),
        only_distances=only_distances,
        work_chart=None if only_distances else _chart(result, "work"),
        work_table=facts.by_stage(result),
        radius_chart=_chart(result, "radius") if curves.has_curve(result) else None,
        radius_table=facts.by_radius(result, from_zero=True),
        classes=classes.weakest_first(result, data),
        class_name=lambda label: classes.class_name(result, data, int(label)),
        unattacked=curves.unattacked,
        examples=shown_examples(result, data) if gallery else None,
        command=recipe.command(settings),
        settings=recipe.listed(settings),
    )


def _chart(result: Measurement, kind: Literal["work", "radius"]) -> Markup:
    """Draw one of the result's plots as SVG that takes the page's colours."""
    with drawing.own_look(_CHART_SETTINGS):
        figure, file = Figure((4.4, 2.8), frameon=False), io.StringIO()
        axes = figure.add_axes((0.115, 0.17, 0.84, 0.79), frameon=False, axisbelow=True)
        plot_result(result, kind, axes, None)
        axes.grid(axis="y", clip_on=False)
        # The page says the rest around the chart.
        axes.set(xlabel=axes.get_xlabel().partition("\n")[0], ylabel="")
        axes.set_title("", loc="right")
        bare = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        FigureCanvasSVG(figure).print_svg(file, metadata=bare)  # type: ignore[no-untyped-call]
    svg = file.getvalue()
    svg = re.sub(r'(\bid="|href="#|url\(#)', rf"\1{kind}-", svg[svg.index("<svg") :])
    for colour, variable in _VARIABLES.items():
        svg = svg.replace(colour, variable)
    return Markup(svg)
