"""How robust is a classifier? `jostle.evaluate(model, (x, y), eps=8/255)` tells."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jostle.attacks import Attack
    from jostle.errors import InputError

__all__ = ["Attack", "InputError"]

# Loaded on first use, so that `jostle --help` does not wait for PyTorch.
_HOMES = {
    "Attack": "jostle.attacks",
    "InputError": "jostle.errors",
}


def __getattr__(name: str) -> Any:
    if name in ("attacks", "parts"):
        return import_module(f"jostle.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'jostle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "attacks", "parts"])
