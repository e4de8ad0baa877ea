"""What a training run reports: its epochs, and warnings that are drawn from them."""

from dataclasses import asdict, dataclass
from typing import Any

from jostle.results.notice import Notice

FORMAT_VERSION = 1
COLLAPSE = "catastrophic-overfitting"

# A one-step attack always leaves more than a stronger one, so only a wide gap is a sign.
_KEPT_SHARE = 1 / 3
_LEAST_GAP = 0.2
_LEAST_SAMPLES = 10

_ONE_ANSWER = Notice(
    "The training failed: the model gives the same class for nearly all inputs. The usual cause is "
    "a radius too large to start with, so raise it in stages. Train at a tenth of eps, a third, "
    "two thirds and all of it, each time in a new folder and from the last stage's weights "
    "(--checkpoint). After the first stage, use a fifth of the lr. If the first stage fails too, "
    "try a lower lr or more epochs.",
    "one-answer",
)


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
    """What `train` returns.

    Attributes:
        epochs: Every epoch so far.
        held_out: How many samples the accuracies are measured on.
        gives_one_answer: The training failed, since the model of the best epoch gives one class
            for nearly all inputs. `train` then warns `one-answer`, and `jostle train` ends with a
            failing exit code. All files are saved as usual.
    """

    epochs: tuple[Epoch, ...]
    held_out: int
    gives_one_answer: bool = False

    @property
    def best(self) -> Epoch:
        """The epoch of the highest held-out robust accuracy. In a tie, the latest."""
        return max(reversed(self.epochs), key=lambda epoch: epoch.robust_accuracy)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """Warnings of catastrophic overfitting, a weak training attack, and one answer for all."""
        found, peak = [], 0.0
        for epoch in self.epochs:
            own, robust = epoch.training_attack_accuracy, epoch.robust_accuracy
            peak = max(peak, robust)
            notice = None if own is None else diagnose(own, robust, peak, self.held_out)
            if notice and (notice.code == COLLAPSE or epoch is self.best):
                found.append(Notice(f"Epoch {epoch.number}: {notice}", notice.code))
        if self.gives_one_answer:
            found.append(_ONE_ANSWER)
        return tuple({notice.code: notice for notice in reversed(found)}.values())

    def to_dict(self) -> dict[str, Any]:
        """The contents of `history.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "held_out": self.held_out,
            "best_epoch": self.best.number,
            "gives_one_answer": self.gives_one_answer,
            "epochs": [asdict(epoch) for epoch in self.epochs],
            "warnings": [notice.to_dict() for notice in self.warnings],
        }


def diagnose(own: float, robust: float, peak: float, count: int) -> Notice | None:
    """Warn of a model that withstands the attack that it is trained with, and little else.

    The accuracies are on `count` samples: `own` under the training attack, `robust` under a
    stronger one, and `peak` is the highest `robust` so far.
    """
    if robust > _KEPT_SHARE * own or own - robust < max(_LEAST_GAP, _LEAST_SAMPLES / count):
        return None
    if robust < peak / 2 and (peak - robust) * count >= _LEAST_SAMPLES:
        return Notice(
            f"This is catastrophic overfitting: robust accuracy has fallen from {peak:.1%} to "
            f"{robust:.1%}, while {own:.1%} withstand the training attack. Keep the weights from "
            "before the fall, and train with a smaller step, more steps or fewer epochs.",
            COLLAPSE,
        )
    return Notice(
        f"{own:.1%} of the samples withstand the training attack, but only {robust:.1%} a stronger "
        "one. Either the training attack is too weak, or catastrophic overfitting came early. "
        "Train with more steps, or with another step size.",
        "weak-training-attack",
    )
