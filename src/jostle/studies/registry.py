"""The studies by name. A study's module is imported only when it runs."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from jostle.errors import require_choice

if TYPE_CHECKING:
    from jostle.studies.outcome import Outcome
    from jostle.studies.study import Study

SUMMARIES = {
    "rgd-rules": "the update rules, each at its best step size",
    "rgd-steps": "accuracy, boundary share and movement at each step",
    "rgd-starts": "a zero start against a random one",
    "rgd-sweeps": "the rules at other radii and numbers of steps",
    "rgd-apgd": "APGD with and without two opening RGD steps",
    "rgd-bound": "Theorem 1's bound beside the real gain",
    "training": "adversarial training with RGD against PGD",
    "transfer": "how the rules' examples carry over to other models",
    "tmifpe-losses": "the losses, untargeted",
    "tmifpe-targeted": "the losses, against each rival class",
    "tmifpe-scale": "the bounds on t*, and its values on a model",
    "tmifpe-bound": "the error bound in four scenarios and three precisions",
    "tmifpe-error": "16- and 32-bit gradients against 64-bit ones",
}


class Definition(Protocol):
    """What the module of a study holds."""

    NEEDS: tuple[str, ...]
    """The fields of `Options` that the user must give."""
    TAKES: Mapping[str, Any]
    """The other fields that the study reads, with their defaults. The rest are refused."""

    def run(self, study: "Study") -> "Outcome": ...


def find_study(name: str) -> Definition:
    require_choice("The study", name, SUMMARIES)
    return cast(Definition, import_module(f"jostle.studies.{name.replace('-', '_')}"))
