"""The flags of a study, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from jostle.errors import InputError, require_count, require_positive

DATA_FLAGS: dict[str, Any] = dict.fromkeys(
    ("limit", "layout", "size", "resize", "channels", "classes", "batch_size", "device")
)
MODEL_FLAGS: dict[str, Any] = DATA_FLAGS | dict.fromkeys(("checkpoint", "mean", "std", "bounds"))
TUNING_FLAGS: dict[str, Any] = {"tune_data": None, "tune_limit": 1000}

_COUNTS = ("limit", "tune_limit", "seeds", "epochs", "batch_size")


@dataclass(frozen=True, kw_only=True)
class Options:
    """One field for each flag of `jostle study`. None stands for a flag that was not given."""

    model: str | None = None
    checkpoint: Path | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    data: Path | None = None
    limit: int | None = None
    layout: str | None = None
    size: int | None = None
    resize: int | None = None
    channels: int | None = None
    classes: Path | None = None
    eps: float | None = None
    norm: str | None = None
    bounds: Sequence[float] | None = None
    steps: Sequence[int] | None = None
    seeds: int | None = None
    tune_data: Path | None = None
    tune_limit: int | None = None
    schedule: str | None = None
    autoattack_limit: int | None = None
    train_data: Path | None = None
    architecture: str | None = None
    epochs: int | None = None
    target: Sequence[str] | None = None
    batch_size: int | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        for name in _COUNTS:
            if getattr(self, name) is not None:
                require_count(flag(name), getattr(self, name))
        for count in self.steps or ():
            require_count("--steps", count)
        if self.autoattack_limit is not None:
            require_count("--autoattack-limit", self.autoattack_limit, least=0)
        if self.eps is not None:
            require_positive("--eps", self.eps)

    def given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def fitted_to(self, study: str, needs: Sequence[str], takes: Mapping[str, Any]) -> Self:
        """With the study's defaults in place. A flag that would have no effect is an error."""
        given = self.given()
        if missing := [flag(name) for name in needs if name not in given]:
            raise InputError(f"The study {study} needs {' and '.join(missing)}.")
        if unused := [flag(name) for name in given if name not in (*needs, *takes)]:
            raise InputError(f"The study {study} has no use for {', '.join(unused)}. Leave it out.")
        if len(self.steps or ()) > 1 and len(takes.get("steps") or ()) == 1:
            raise InputError(f"The study {study} takes one number for --steps, not a list.")
        return replace(self, **{name: value for name, value in takes.items() if name not in given})


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"
