"""The only place where a sample is declared broken."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.models.classifier import Classifier
from jostle.parts.logits import lead, widen
from jostle.threat import Threat


@dataclass(frozen=True)
class Judgement:
    wrong: Tensor
    prediction: Tensor
    margin: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Checker:
    """Runs the user's own model plainly, at its own precision, and trusts nothing from an attack.

    The prediction is the `argmax`, so the lowest class index wins a tie. A random model is run
    `votes` times, and is wrong when it is wrong in most of them. NaN outputs are never wrong.
    """

    classifier: Classifier
    votes: int = 1

    def judge(self, x: Tensor, labels: Tensor) -> Judgement:
        with torch.no_grad():
            draws = torch.stack([self.classifier(x) for _ in range(self.votes)])
        predictions = draws.argmax(2)
        mistakes = (predictions != labels) & ~draws.isnan().any(2)
        wrong = 2 * mistakes.sum(0) > self.votes
        tally = torch.zeros_like(draws[0], dtype=torch.int64)
        tally.scatter_add_(1, predictions.T, mistakes.T.long())
        margins = torch.stack([lead(widen(logits), labels) for logits in draws])
        prediction = tally.argmax(1).where(wrong, labels)
        return Judgement(wrong, prediction, margins.median(0).values, widen(draws).mean(0))

    def judge_clean(self, x: Tensor, labels: Tensor, samples: Tensor) -> Judgement:
        """Refuses NaN outputs, which would otherwise pass for correct and robust."""
        judgement = self.judge(x, labels)
        if (faulty := judgement.logits.isnan().any(1)).any():
            raise InputError(
                f"The model's output holds NaN for clean input {int(samples[faulty.cpu()][0])}. "
                "Check its weights and preprocessing, or run it in float32. In training, lower "
                "the learning rate."
            )
        if self.classifier.traits.binary_head == "probability" and (judgement.logits < 0).any():
            raise InputError(
                "The model's single output looked like a probability, but it leaves [0, 1]. If it "
                "is a logit z, return the two columns torch.cat([0 * z, z], 1)."
            )
        return judgement

    def confirm(
        self, threat: Threat, x: Tensor, candidates: Tensor, labels: Tensor, samples: Tensor
    ) -> tuple[Tensor, Judgement]:
        """Which candidates are adversarial examples of `x`, and what the model made of them."""
        judgement = self.judge(candidates, labels)
        return judgement.wrong & threat.admits(x, candidates, samples), judgement
