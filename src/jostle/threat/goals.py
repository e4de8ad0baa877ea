"""What counts as the attacker's success, one class each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from jostle.devices import send

_BLEND = 0.25  # of the margin: safe classes this close to the best one share its gradient


@dataclass(frozen=True)
class Goal(ABC):
    """The attacker succeeds when the model predicts a class that is not *safe*.

    `rejected` lists the classes that mean "I abstain".
    """

    rejected: tuple[int, ...] = ()

    @abstractmethod
    def safe(self, labels: Tensor, classes: int) -> Tensor:
        """A flag for each row and class."""

    @property
    def aim(self) -> Tensor | None:
        """For each row, the class that has to be reached, if only one will do."""
        return None

    def of(self, samples: Tensor, device: torch.device | None = None) -> Self:
        """The goal of some samples."""
        return self

    def with_labels(self, labels: Tensor) -> tuple[Self, Tensor]:
        """The goal of a batch that has these labels, and the class that each row should keep."""
        return self, labels

    def given_labels(self, labels: Tensor) -> Tensor:
        """The labels that the user gave, where `with_labels` gave these."""
        return labels

    def scores(self, outputs: Tensor) -> Tensor:
        """A score for each class, from the model's outputs. The highest is the prediction."""
        return outputs

    def applies(self, labels: Tensor) -> Tensor:
        """Marks the samples that the question can be asked of."""
        return labels.new_ones(len(labels), dtype=torch.bool)

    def rival_count(self, labels: Tensor, classes: int) -> int:
        """The most classes that would be a success for one sample."""
        return classes - 1

    def settings(self) -> dict[str, Any]:
        return {"reject": list(self.rejected)} if self.rejected else {}

    def reached(self, predictions: Tensor, labels: Tensor, classes: int) -> Tensor:
        return ~self.safe(labels, classes).gather(1, predictions[:, None])[:, 0]

    def as_misclassification(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Logits whose misclassification is this goal, so that every attack can pursue it.

        The label gets the highest safe logit, and the other safe classes drop to the bottom.
        """
        safe, values = self.safe(labels, logits.shape[1]), logits.detach()
        best = values.masked_fill(~safe, -torch.inf).amax(1, keepdim=True)
        margin = best - values.masked_fill(safe, -torch.inf).amax(1, keepdim=True)
        # Pushing down one safe class at a time would only hand the lead to the next.
        warmth = (_BLEND * margin.abs()).clamp(1e-30, 1e30)
        shares = ((values - best) / warmth).masked_fill(~safe, -torch.inf).softmax(1)
        lead = best + (shares * (logits - values)).sum(1, keepdim=True)
        bottom = 2 * values.amin(1, keepdim=True) - values.amax(1, keepdim=True)
        return logits.where(~safe, bottom).scatter(1, labels[:, None], lead)


@dataclass(frozen=True)
class Misclassification(Goal):
    """Any class but the label."""

    def safe(self, labels: Tensor, classes: int) -> Tensor:
        return labels[:, None] == torch.arange(classes, device=labels.device)

    def reached(self, predictions: Tensor, labels: Tensor, classes: int) -> Tensor:
        return predictions != labels


@dataclass(frozen=True)
class AcceptedMistake(Goal):
    """Any class but the label and those that abstain."""

    def safe(self, labels: Tensor, classes: int) -> Tensor:
        flags = Misclassification().safe(labels, classes)
        return flags.index_fill_(1, send(torch.tensor(self.rejected), labels.device), True)

    def rival_count(self, labels: Tensor, classes: int) -> int:
        every_label_is_a_class = not torch.isin(labels, torch.tensor(self.rejected)).any()
        return classes - len(self.rejected) - every_label_is_a_class


@dataclass(frozen=True, kw_only=True)
class Target(Goal):
    """One class for each sample."""

    targets: Tensor

    def safe(self, labels: Tensor, classes: int) -> Tensor:
        return ~Misclassification().safe(self.targets, classes)

    @property
    def aim(self) -> Tensor:
        return self.targets

    def of(self, samples: Tensor, device: torch.device | None = None) -> Self:
        targets = self.targets[send(samples, self.targets.device)]
        return replace(self, targets=send(targets, device or targets.device))

    def applies(self, labels: Tensor) -> Tensor:
        return labels != self.targets

    def rival_count(self, labels: Tensor, classes: int) -> int:
        return 1

    def settings(self) -> dict[str, Any]:
        shared = len(self.targets.unique()) == 1
        return super().settings() | {"targets": int(self.targets[0]) if shared else "per sample"}


MISCLASSIFICATION = Misclassification()


def goal_for(targets: Tensor | None, rejected: tuple[int, ...]) -> Goal:
    if targets is not None:
        return Target(rejected, targets=targets)
    return AcceptedMistake(rejected) if rejected else MISCLASSIFICATION
