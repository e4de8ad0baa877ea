"""The HTML templates, which escape all that they are given."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jostle.report import methods, wording


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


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
    environment.globals["wording"] = wording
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
