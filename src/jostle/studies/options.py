"""Check a study's flags, and fill in its defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from jostle.errors import InputError, require_count, require_positive
from jostle.studies.registry import REQUIRED, STUDIES

_COUNTS = ("limit", "tune_limit", "seeds", "epochs", "batch_size", "autoattack_limit")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags that studies read themselves. The registry has each study's defaults."""

    model: str = ""
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    limit: int | None = None
    eps: float = 0.0
    norm: str = "Linf"
    bounds: Sequence[float] = (0.0, 1.0)
    steps: Sequence[int] = ()
    seeds: int = 1
    tune_data: Path | None = None
    tune_limit: int = 0
    schedule: str = ""
    autoattack_limit: int | None = None
    architecture: str = ""
    epochs: int = 0
    target: Sequence[str] = ()
    batch_size: int | None = None
    device: str | None = None


def read_options(study: str, given: Mapping[str, Any]) -> Options:
    """Check the flags that were `given`. One that would have no effect is an error."""
    defaults = STUDIES[study].flags
    for name in given.keys() & _COUNTS:
        require_count(_flag(name), given[name], least=0 if name == "autoattack_limit" else 1)
    for count in given.get("steps", ()):
        require_count("--steps", count)
    if "eps" in given:
        require_positive("--eps", given["eps"])
    if missing := [_flag(name) for name in REQUIRED if name in defaults and name not in given]:
        raise InputError(f"The study {study} needs {' and '.join(missing)}.")
    if unused := [_flag(name) for name in given if name not in defaults]:
        raise InputError(f"The study {study} has no use for {', '.join(unused)}. Leave it out.")
    if len(given.get("steps", ())) > 1 and len(defaults["steps"]) == 1:
        raise InputError(f"The study {study} takes one number for --steps, not a list.")
    values = {
        field.name: given.get(field.name, defaults.get(field.name)) for field in fields(Options)
    }
    return Options(**{name: value for name, value in values.items() if value is not None})


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
