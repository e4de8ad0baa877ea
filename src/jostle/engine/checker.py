"""The only place where a sample is declared broken."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.devices import with_float64
from jostle.engine.annotations import Annotations
from jostle.errors import InputError
from jostle.models.classifier import Classifier
from jostle.models.extras import passing
from jostle.models.tf32 import without_tf32
from jostle.parts.logits import widen
from jostle.rows import take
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

    def judge(
        self, x: Tensor, annotations: Annotations | Tensor, least_votes: int = 1
    ) -> Judgement:
        """`annotations` may be the labels alone."""
        annotations = Annotations(annotations) if isinstance(annotations, Tensor) else annotations
        logits = self._logits(x, annotations)
        if self.votes > 1:
            return self._vote(x, annotations, logits, least_votes)
        prediction = logits.argmax(1).where(~logits.isnan().any(1), annotations.labels)
        wrong, logits = annotations.mistaken(logits), widen(logits)
        clear, rate = torch.ones_like(wrong), wrong.to(with_float64(x.device)).double()
        return Judgement(wrong, clear, rate, prediction, annotations.margin(logits), logits)

    def _logits(self, x: Tensor, annotations: Annotations) -> Tensor:
        with torch.no_grad(), without_tf32(), passing(annotations.extras):
            return annotations.goal.scores(self.classifier(x))

    def _vote(self, x: Tensor, annotations: Annotations, first: Tensor, least: int) -> Judgement:
        total, tally = torch.zeros_like(widen(first)), torch.zeros_like(widen(first))
        margins, counts, mistakes = torch.zeros_like(total[:, :1]).repeat(1, 3).unbind(1)
        rows, logits, left = torch.arange(len(x), device=x.device), first, annotations
        for count in range(1, self.votes + 1):
            total[rows] += widen(logits)
            tally[rows, logits.argmax(1)] += ~logits.isnan().any(1)
            mistakes[rows] += left.mistaken(logits)
            margins[rows] += left.margin(logits)
            counts[rows] = count
            excess = 2 * mistakes - counts
            clear = excess.abs() > _CLEAR * counts.sqrt()
            if count % _VOTES_AT_A_TIME == 0 and count >= least:
                rows = rows[~clear[rows]]
                left = take(annotations, rows)
            if not len(rows) or count == self.votes:
                break
            logits = self._logits(x[rows], left)
        wrong, rate = excess > 0, (mistakes / counts).to(with_float64(x.device)).double()
        on_the_winning_side = (
            annotations.goal.safe(annotations.labels, tally.shape[1]) != wrong[:, None]
        )
        prediction = tally.where(on_the_winning_side, -1).argmax(1)
        return Judgement(wrong, clear, rate, prediction, margins / counts, total / counts[:, None])

    def judge_clean(
        self, x: Tensor, annotations: Annotations | Tensor, samples: Tensor
    ) -> Judgement:
        """Refuses NaN outputs, which would otherwise pass for correct and robust."""
        judgement = self.judge(x, annotations)
        if (faulty := judgement.logits.isnan().any(1)).any():
            source = (
                "criterion's margin" if self.classifier.traits.any_outputs else "model's output"
            )
            raise InputError(
                f"The {source} holds NaN for clean input {int(samples[faulty.cpu()][0])}. "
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
        self,
        threat: Threat,
        x: Tensor,
        candidates: Tensor,
        annotations: Annotations | Tensor,
        samples: Tensor,
    ) -> tuple[Tensor, Judgement]:
        """Which candidates are adversarial examples of `x`, and what the model made of them."""
        judgement = self.judge(candidates, annotations)
        return judgement.wrong & threat.admits(x, candidates, samples), judgement
