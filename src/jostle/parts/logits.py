"""Margins between logits."""

import torch
from torch import Tensor

from jostle.threat.goals import Goal, Misclassification


def widen(logits: Tensor) -> Tensor:
    """At least float32, with infinite or masked logits cut so that their differences are finite."""
    dtype = torch.promote_types(logits.dtype, torch.float32)
    limit = torch.finfo(dtype).max ** 0.5
    return logits.to(dtype).clamp(-limit, limit)


def as_seen(scores: Tensor, labels: Tensor, goal: Goal) -> Tensor:
    """The logits that an attack works on. T-MIFPE reads their type, so plain ones keep it."""
    if isinstance(goal, Misclassification):
        return scores
    return goal.as_misclassification(widen(scores), labels)


def pick(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def lead(logits: Tensor, classes: Tensor) -> Tensor:
    """By how much each row's class is ahead of the best other one. For labels: the margin."""
    others = logits.scatter(1, classes[:, None], -torch.inf)
    return pick(logits, classes) - others.max(1).values


def nearest_rivals(logits: Tensor, labels: Tensor, count: int) -> Tensor:
    """The wrong classes with the highest logits, nearest first: `count`, or all there are."""
    others = widen(logits).scatter(1, labels[:, None], -torch.inf)
    classes, count = logits.shape[1], min(count, logits.shape[1] - 1)
    index = torch.arange(classes, dtype=torch.int32, device=logits.device)
    # Sorting all classes is slow, and `topk` alone breaks ties in no fixed way.
    side = (others - others.topk(max(count, 1)).values[:, -1:]).sign_().int()
    chosen = side.mul_(classes).sub_(index).topk(count).indices
    return chosen.gather(1, others.gather(1, chosen).argsort(dim=1, descending=True, stable=True))
