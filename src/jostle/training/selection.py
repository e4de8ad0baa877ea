"""Score a model on held-out samples."""

from typing import Any

import torch

from jostle.attacks import Attack
from jostle.attacks.base import CallableAttack, perturb
from jostle.data.samples import Samples, Tensors
from jostle.engine import Checker
from jostle.models.classifier import Model
from jostle.models.opening import open_model
from jostle.runs.ranks import Ranks
from jostle.streams import Streams
from jostle.threat import Threat

# Not the attack of the training, which a model can learn to mislead. This one needs no tuning.
_SELECTING_ATTACK = Attack(steps=10, stop_early=True)
_MOST_PREDICTED = 1000
_LEAST_OTHERS = 10
_NEARLY_ALL = 0.95


def accuracies(
    model: Model,
    data: Samples,
    threat: Threat,
    batch_size: int,
    ranks: Ranks,
    training_attack: CallableAttack[Any],
) -> tuple[float, float, float]:
    """Accuracy when clean, under a short attack and under the training attack, over all ranks."""
    counts = [0, 0, 0]
    with ranks.together(), open_model(model, data, batch_size=batch_size) as classifier:
        checker = Checker(classifier)
        for rows in torch.arange(len(data)).split(batch_size)[ranks.index :: ranks.count]:
            x, y = data.inputs(rows), data.labels[rows]
            attacked = [
                perturb(attack, classifier, Tensors(x, y), threat, 0, batch_size)
                for attack in (_SELECTING_ATTACK, training_attack)
            ]
            y = y.to(x.device)
            right = ~checker.judge_clean(x, y, rows).wrong
            standing = [right, *(right & ~checker.judge(one, y).wrong for one in attacked)]
            counts = [n + int(mask.sum()) for n, mask in zip(counts, standing, strict=True)]
    clean, robust, own = (sum(n) / len(data) for n in zip(*ranks.gather(counts), strict=True))
    return clean, robust, own


def gives_one_answer(model: Model, data: Samples, batch_size: int) -> bool:
    """Whether the model gives its commonest class to nearly all samples of the other classes too.

    Only those samples count, so that a good model of unbalanced data is not accused.
    """
    # Rare classes are drawn as often as common ones.
    draws = Streams.of(0, torch.arange(len(data))).uniform(1)[:, 0]
    rows = (draws * data.labels.bincount()[data.labels]).argsort()[:_MOST_PREDICTED]
    with open_model(model, data, batch_size=batch_size) as classifier:
        batches = (data.inputs(batch) for batch in rows.split(batch_size))
        answers = torch.cat([classifier(x).argmax(1).cpu() for x in batches])
    commonest = answers.mode().values
    misled = answers[data.labels[rows] != commonest] == commonest
    return len(misled) >= _LEAST_OTHERS and bool(misled.double().mean() >= _NEARLY_ALL)
