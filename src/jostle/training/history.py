"""What a training run reports."""

from dataclasses import asdict, dataclass
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Epoch:
    number: int
    """Counted from 1."""
    loss: float
    """The mean cross-entropy on the perturbed training batches."""
    clean_accuracy: float
    robust_accuracy: float
    """Both on the held-out samples. This one is under a short attack, and serves selection only."""


@dataclass(frozen=True)
class History:
    epochs: tuple[Epoch, ...]
    held_out: int
    """How many samples the accuracies are measured on."""

    @property
    def best(self) -> Epoch:
        """The epoch of the highest held-out robust accuracy. In a tie, the latest."""
        return max(reversed(self.epochs), key=lambda epoch: epoch.robust_accuracy)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "held_out": self.held_out,
            "best_epoch": self.best.number,
            "epochs": [asdict(epoch) for epoch in self.epochs],
        }
