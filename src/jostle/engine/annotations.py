"""All that is known about a batch of samples, but for the inputs that may change."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.devices import send
from jostle.models.extras import Extras
from jostle.parts.logits import as_seen, lead, widen
from jostle.threat import MISCLASSIFICATION, Goal


@dataclass(frozen=True)
class Annotations:
    """One row for each sample, on the attack's device."""

    labels: Tensor
    goal: Goal = MISCLASSIFICATION
    extras: Extras = field(default_factory=dict)

    @classmethod
    def of(cls, data: Samples, goal: Goal, samples: Tensor, device: torch.device) -> "Annotations":
        extras = {name: send(rows, device) for name, rows in data.extras(samples).items()}
        goal, labels = goal.of(samples, device).with_labels(send(data.labels[samples], device))
        return cls(labels, goal, extras)

    def seen(self, outputs: Tensor) -> Tensor:
        """Logits whose misclassification is the goal."""
        return as_seen(self.goal.scores(outputs), self.labels, self.goal)

    def margin(self, scores: Tensor) -> Tensor:
        """The highest score of a safe class minus the highest other one."""
        return lead(widen(as_seen(scores, self.labels, self.goal)), self.labels)

    def mistaken(self, logits: Tensor) -> Tensor:
        reached = self.goal.reached(logits.argmax(1), self.labels, logits.shape[1])
        return reached & ~logits.isnan().any(1)
