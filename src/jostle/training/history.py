"""What a training run reports."""

from dataclasses import asdict, dataclass
from typing import Any

from jostle.results.notice import Notice
from jostle.training.overfitting import COLLAPSE, diagnose

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Epoch:
    """One pass over the data. Accuracies are on the held-out samples.

    Attributes:
        number: Counted from 1.
        loss: The mean loss on the training batches.
        clean_accuracy: Without an attack.
        robust_accuracy: Under a short attack. It serves to choose an epoch, and not to report.
        training_attack_accuracy: Under the attack that the model is trained with. Epochs that
            jostle 0.1.0 trained have None.
    """

    number: int
    loss: float
    clean_accuracy: float
    robust_accuracy: float
    training_attack_accuracy: float | None = None


@dataclass(frozen=True)
class History:
    """What `train` returns."""

    epochs: tuple[Epoch, ...]
    held_out: int
    """How many samples the accuracies are measured on."""

    @property
    def best(self) -> Epoch:
        """The epoch of the highest held-out robust accuracy. In a tie, the latest."""
        return max(reversed(self.epochs), key=lambda epoch: epoch.robust_accuracy)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """Of the first catastrophic overfitting, and of a training attack that is too weak."""
        found, peak = [], 0.0
        for epoch in self.epochs:
            own, robust = epoch.training_attack_accuracy, epoch.robust_accuracy
            peak = max(peak, robust)
            notice = None if own is None else diagnose(own, robust, peak, self.held_out)
            if notice and (notice.code == COLLAPSE or epoch is self.best):
                found.append(Notice(f"Epoch {epoch.number}: {notice}", notice.code))
        return tuple({notice.code: notice for notice in reversed(found)}.values())

    def to_dict(self) -> dict[str, Any]:
        """The contents of `history.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "held_out": self.held_out,
            "best_epoch": self.best.number,
            "epochs": [asdict(epoch) for epoch in self.epochs],
            "warnings": [notice.to_dict() for notice in self.warnings],
        }
