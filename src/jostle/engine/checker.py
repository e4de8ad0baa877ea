"""The only place where a sample is declared broken."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.models.classifier import Classifier
from jostle.parts.logits import lead, widen
from jostle.threat import Threat

MOST_VOTES = 256
_VOTES_AT_A_TIME = 16
_CLEAR = 3.0  # standard deviations of a fair coin's count


@dataclass(frozen=True)
class Judgement:
    """`wrong` is the majority's verdict, and `clear` whether the draws leave no doubt of it."""

    wrong: Tensor
    clear: Tensor
    error_rate: Tensor
    prediction: Tensor
    margin: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Checker:
    """Runs the user's own model plainly, at its own precision, and trusts nothing from an attack.

    The prediction is the `argmax`, so the lowest class index wins a tie. NaN outputs are never
    wrong. A random model is run on each input until the majority is clear, or `votes` times.
    """

    classifier: Classifier
    votes: int = 1

    def judge(self, x: Tensor, labels: Tensor, least_votes: int = 1) -> Judgement:
        with torch.no_grad():
            logits = self.classifier(x)
            if self.votes > 1:
                return self._vote(x, labels, logits, least_votes)
        wrong = _mistaken(logits, labels)
        prediction, logits = logits.argmax(1).where(wrong, labels), widen(logits)
        clear = torch.ones_like(wrong)
        return Judgement(wrong, clear, wrong.double(), prediction, lead(logits, labels), logits)

    def _vote(self, x: Tensor, labels: Tensor, first: Tensor, least: int) -> Judgement:
        total, mistakes = torch.zeros_like(widen(first)), torch.zeros_like(widen(first))
        margins, counts = torch.zeros_like(total[:, 0]), torch.zeros_like(total[:, 0])
        rows, logits = torch.arange(len(x), device=x.device), first
        for count in range(1, self.votes + 1):
            total[rows] += widen(logits)
            mistakes[rows, logits.argmax(1)] += _mistaken(logits, labels[rows])
            margins[rows] += lead(widen(logits), labels[rows])
            counts[rows] = count
            excess = 2 * mistakes.sum(1) - counts
            clear = excess.abs() > _CLEAR * counts.sqrt()
            if count % _VOTES_AT_A_TIME == 0 and count >= least:
                rows = rows[~clear[rows]]
            if not len(rows) or count == self.votes:
                break
            logits = self.classifier(x[rows])
        wrong, rate = excess > 0, (mistakes.sum(1) / counts).double()
        prediction = mistakes.argmax(1).where(wrong, labels)
        return Judgement(wrong, clear, rate, prediction, margins / counts, total / counts[:, None])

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


def _mistaken(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) != labels) & ~logits.isnan().any(1)
