"""What a finished evaluation measured, whichever attacks it ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from jostle.compat.state import UNBROKEN, WRONG_ALREADY, Progress
from jostle.evaluation.result import Result
from jostle.results.notice import Notice
from jostle.runs.fingerprints import first_logits


@dataclass(frozen=True)
class Figures:
    """What a leaderboard entry is made from.

    Attributes:
        predictions: For each sample's example, or else for its clean input.
        outputs: The model's for the first sample. Unlike weights, they show through a wrapper.
    """

    norm: str
    eps: float | str | None
    classes: int
    labels: Tensor
    predictions: Tensor
    clean_accuracy: float
    robust_accuracy: float
    warnings: Sequence[Notice]
    outputs: list[float] | None

    @classmethod
    def of_ensemble(
        cls, progress: Progress, norm: str, eps: float, labels: Tensor, warnings: Sequence[Notice]
    ) -> Self:
        return cls(
            norm,
            eps,
            progress.clean_logits.shape[1],
            labels.clone(),
            progress.predictions,
            progress.accuracy_after(WRONG_ALREADY),
            float((progress.broken_in == UNBROKEN).double().mean()),
            tuple(warnings),
            first_logits(progress.clean_logits[:1]),
        )

    @classmethod
    def of(cls, result: Result) -> Self:
        model = result._origin.manifest["model"]
        return cls(
            result.settings["norm"],
            result.settings["eps"],
            result.settings["classes"],
            result.labels,
            result.adversarial_predictions,
            result.clean_accuracy,
            result.robust_accuracy,
            result.warnings,
            model and model["outputs"],
        )
