"""How robust is a classifier? `jostle.evaluate(model, (x, y), eps=8/255)` tells."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jostle.attacks import Attack
    from jostle.compat import AutoAttack
    from jostle.errors import InputError
    from jostle.evaluation.evaluate import evaluate
    from jostle.evaluation.result import Result, load_result
    from jostle.evaluation.verification import verify
    from jostle.models.black_box import BlackBox
    from jostle.report.comparison import Comparison, compare

    __version__: str

__all__ = [
    "Attack",
    "AutoAttack",
    "BlackBox",
    "Comparison",
    "InputError",
    "Result",
    "compare",
    "evaluate",
    "load_result",
    "verify",
]

# Loaded on first use, so that `jostle --help` does not wait for PyTorch.
_HOMES = {
    "Attack": "jostle.attacks",
    "AutoAttack": "jostle.compat",
    "BlackBox": "jostle.models.black_box",
    "Comparison": "jostle.report.comparison",
    "InputError": "jostle.errors",
    "Result": "jostle.evaluation.result",
    "compare": "jostle.report.comparison",
    "evaluate": "jostle.evaluation.evaluate",
    "load_result": "jostle.evaluation.result",
    "verify": "jostle.evaluation.verification",
}
_PACKAGES = ("attacks", "compat", "criteria", "parts", "training", "transfer")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("jostle")
    if name in _PACKAGES:
        return import_module(f"jostle.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'jostle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_PACKAGES, "__version__"])
