"""What a finished evaluation measured, whichever attacks it ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from jostle.evaluation.result import Result
from jostle.results.notice import Notice


@dataclass(frozen=True)
class Figures:
    norm: str
    eps: float | str | None
    classes: int
    labels: Tensor
    clean_accuracy: float
    robust_accuracy: float
    warnings: Sequence[Notice]
    outputs: list[float] | None
    """The model's for the first sample. Unlike weights, they stay the same inside a wrapper."""

    @classmethod
    def of(cls, result: Result) -> Self:
        model = result._origin.manifest["model"]
        return cls(
            result.settings["norm"],
            result.settings["eps"],
            result.settings["classes"],
            result.labels,
            result.clean_accuracy,
            result.robust_accuracy,
            result.warnings,
            model and model["outputs"],
        )
