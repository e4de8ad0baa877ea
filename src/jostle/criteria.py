"""What counts as the attacker's success, for outputs of any kind.

A criterion is a function `(outputs, labels)` that gives one margin or several for each sample. The
attacker succeeds where any margin is below zero.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, one_hot

from jostle.errors import InputError, require_count, require_positive

__all__ = ["ConfidentMistake", "Similarity", "Threshold", "Tolerance", "TopK"]

Criterion: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_BLEND = 0.25  # of the margin: classes this close to the one that decides share its gradient


class ReadyMade(ABC):
    """A criterion that reports can put into words, and that a run folder can restore."""

    @abstractmethod
    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    @abstractmethod
    def _success(self) -> str:
        """Completes "to make the model"."""

    def _check(self, outputs: Tensor, labels: Tensor) -> None:
        """Refuse what does not fit, given a few clean `outputs` and all `labels`."""
        if outputs[0].numel() != labels[0].numel():
            raise InputError(
                f"{self} needs a label for each output, but one sample has outputs of shape "
                f"{tuple(outputs.shape[1:])} and labels of shape {tuple(labels.shape[1:])}."
            )
        if not labels.isfinite().all():
            raise InputError("The labels hold NaN or infinite values. Remove those samples.")


class _OfClasses(ReadyMade):
    probabilities: bool

    def _logits(self, outputs: Tensor) -> Tensor:
        scores, tiny = _rows(outputs), torch.finfo(outputs.dtype).tiny
        return scores.clamp_min(tiny).log() if self.probabilities else scores

    def _check(self, outputs: Tensor, labels: Tensor) -> None:
        scores = _rows(outputs)
        classes, sums_to_1 = scores.shape[1], (scores.sum(1) - 1).abs().max() < 0.01
        if labels[0].numel() > 1 or not torch.isin(labels, torch.arange(classes)).all():
            raise InputError(
                f"{self} needs one label for each sample, from 0 to {classes - 1}, in the order of "
                "the model's outputs."
            )
        if classes < 2:
            raise InputError(f"{self} needs a score for each class. For one score, use Threshold.")
        if bool(sums_to_1 and (scores >= 0).all()) != self.probabilities:
            raise InputError(
                f"The model's outputs are {'no ' * self.probabilities}probabilities, so give "
                f"{type(self).__name__} probabilities={not self.probabilities}."
            )


@dataclass(frozen=True)
class TopK(_OfClasses):
    """The attacker pushes the label out of the `k` highest classes. The lower class wins a tie.

    Args:
        probabilities: The model returns probabilities, and not logits.
    """

    k: int = 5
    probabilities: bool = False

    def __post_init__(self) -> None:
        require_count("k", self.k)

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One margin for each class: for it and the k − 1 best other classes to pass the label."""
        logits, labels = self._logits(outputs), labels.reshape(-1, 1).long()
        own, classes = logits.gather(1, labels), torch.arange(logits.shape[1], device=labels.device)
        margins = _below_zero_at_a_tie(own - logits, classes < labels)
        margins = margins.scatter(1, labels, torch.inf)
        if self.k == 1:
            return margins
        nearest, order = margins.topk(self.k, largest=False)
        # A class among the k − 1 best needs the k-th beside it.
        values = margins.detach().maximum(nearest[:, -1:].detach())
        groups = torch.cat(
            [nearest[:, None, :-1].expand(-1, len(classes), -1), margins[..., None]], 2
        )
        groups = nearest[:, None].where((classes[:, None] == order[:, None]).any(2, True), groups)
        # Raising one class at a time would only let the last one drop out again.
        warmth = (_BLEND * values.abs()).clamp(1e-30, 1e30)[..., None]
        shares = ((groups.detach() - values[..., None]) / warmth).nan_to_num(0).softmax(2)
        return values + (shares * (groups - groups.detach()).nan_to_num(0)).sum(2)

    def _success(self) -> str:
        return f"leave the label out of its top {self.k}"

    def _check(self, outputs: Tensor, labels: Tensor) -> None:
        super()._check(outputs, labels)
        if self.k >= outputs[0].numel():
            raise InputError(f"k must be below the model's {outputs[0].numel()} classes.")


@dataclass(frozen=True)
class ConfidentMistake(_OfClasses):
    """The attacker makes the model predict a wrong class with more than this `confidence`.

    Args:
        confidence: A probability under the softmax of the logits.
        probabilities: The model returns probabilities, and not logits.
    """

    confidence: float = 0.9
    probabilities: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.confidence, Real) or not 0 < self.confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, not {self.confidence!r}.")

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One margin for each class: how far its log-odds are below those of `confidence`."""
        logits, labels = self._logits(outputs), labels.reshape(-1, 1).long()
        leads = one_hot(logits.argmax(1), logits.shape[1]).bool()
        # The leader apart, since 1 − p has no digits left where it is confident.
        behind = logits.masked_fill(leads, -torch.inf).logsumexp(1, keepdim=True)
        total = logits.logsumexp(1, keepdim=True)
        rest = total + (logits - total).masked_fill(leads, -1).exp().neg().log1p()
        margins = math.log(self.confidence / (1 - self.confidence)) - logits
        margins = margins + behind.where(leads, rest)
        if self.confidence < 0.5:  # the class must also pass the label
            margins = margins.maximum(logits.gather(1, labels) - logits)
        return margins.scatter(1, labels, torch.inf)

    def _success(self) -> str:
        return f"predict a wrong class with a confidence above {self.confidence:g}"


@dataclass(frozen=True)
class Threshold(ReadyMade):
    """Each output answers yes if it is above `value`, and the attacker makes any answer wrong.

    It suits a model with several labels at once, or with a single score. Labels are 1 for yes and 0
    for no. A negative label marks an output that does not count.
    """

    value: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.value, Real) or not math.isfinite(self.value):
            raise InputError(f"The threshold must be a number, not {self.value!r}.")

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        above, labels = _rows(outputs) - self.value, _rows(labels)
        margins = _below_zero_at_a_tie(above.where(labels > 0, -above), labels > 0)
        return margins.masked_fill(labels < 0, torch.inf)

    def _success(self) -> str:
        return f"put an output on the wrong side of {self.value:g}"

    def _check(self, outputs: Tensor, labels: Tensor) -> None:
        super()._check(outputs, labels)
        if not ((labels == 0) | (labels == 1) | (labels < 0)).all():
            raise InputError(f"{self} needs labels of 1 for yes and 0 for no.")
        if (labels < 0).any() and not (labels == 0).any():
            raise InputError(f"{self} ignores negative labels. Write 0 for no, and not −1.")


@dataclass(frozen=True)
class Tolerance(ReadyMade):
    """For regression: the attacker moves any output further than `value` from its label."""

    value: float

    def __post_init__(self) -> None:
        require_positive("The tolerance", self.value)

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Two margins for each output: to the upper end of its range, and then to the lower."""
        error = _rows(outputs) - _rows(labels)
        return self.value + torch.cat([-error, error], 1)

    def _success(self) -> str:
        return f"miss a label by more than {self.value:g}"


@dataclass(frozen=True)
class Similarity(ReadyMade):
    """For embeddings: the attacker takes their cosine with the labels across `threshold`.

    Args:
        threshold: From this cosine on, two embeddings match.
        same: Each label is an embedding that its input should match. With False, it should not.
    """

    threshold: float
    same: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.threshold, Real) or not -1 < self.threshold < 1:
            raise InputError(f"threshold is a cosine between −1 and 1, not {self.threshold!r}.")

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        references = _rows(labels).to(outputs)
        above = cosine_similarity(_rows(outputs), references) - self.threshold
        return above if self.same else _below_zero_at_a_tie(-above, above == 0)

    def _success(self) -> str:
        side = "below" if self.same else "of at least"
        return f"give an embedding with a cosine {side} {self.threshold:g} to its reference"


def _below_zero_at_a_tie(margins: Tensor, attacker_wins: Tensor) -> Tensor:
    return margins - torch.finfo(margins.dtype).tiny * (attacker_wins & (margins == 0)).to(margins)


def _rows(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1)
