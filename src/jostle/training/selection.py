"""Score a model on the held-out samples."""

import torch

from jostle.attacks import Attack
from jostle.attacks.base import perturb
from jostle.data.samples import Samples, Tensors
from jostle.engine import Checker
from jostle.models.classifier import Model
from jostle.models.door import open_model
from jostle.runs.ranks import Ranks
from jostle.threat import Threat

# Not the attack of the training, which a model can learn to mislead. This one needs no tuning.
_JUDGE = Attack(steps=10, stop_early=True)


def accuracies(
    model: Model, data: Samples, threat: Threat, batch_size: int, ranks: Ranks
) -> tuple[float, float]:
    """(clean, robust), with the batches shared among the ranks."""
    clean = robust = 0
    with ranks.together(), open_model(model, data, batch_size=batch_size) as classifier:
        checker = Checker(classifier)
        for rows in torch.arange(len(data)).split(batch_size)[ranks.index :: ranks.count]:
            x, y = data.inputs(rows), data.labels[rows]
            attacked = perturb(_JUDGE, classifier, Tensors(x, y), threat, 0, batch_size)
            y = y.to(x.device)
            right = ~checker.judge_clean(x, y, rows).wrong
            clean += int(right.sum())
            robust += int((right & ~checker.judge(attacked, y).wrong).sum())
    clean, robust = map(sum, zip(*ranks.gather((clean, robust)), strict=True))
    return clean / len(data), robust / len(data)
