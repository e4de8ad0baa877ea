"""Score a model on the held-out samples."""

import torch

from jostle.attacks import Attack
from jostle.attacks.base import Run
from jostle.data.samples import Samples
from jostle.execution.ranks import Ranks
from jostle.models.classifier import Model, borrow
from jostle.search.verifier import Verifier
from jostle.threat import Threat

# Not the attack of the training, which a model can learn to mislead. This one needs no tuning.
_JUDGE = Attack(steps=10, stop_early=True)


def accuracies(
    model: Model, data: Samples, threat: Threat, batch_size: int, ranks: Ranks
) -> tuple[float, float]:
    """(clean, robust), with the batches shared among the ranks."""
    clean = robust = 0
    with ranks.together(), borrow(model, data.inputs(torch.arange(1))) as classifier:
        verifier = Verifier(classifier)
        for rows in torch.arange(len(data)).split(batch_size)[ranks.index :: ranks.count]:
            x, y = data.inputs(rows), data.labels[rows]
            attacked = Run(_JUDGE, classifier, threat, x, y, 0, batch_size).untargeted()
            y = y.to(x.device)
            right = ~verifier.judge_clean(x, y, rows).wrong
            clean += int(right.sum())
            robust += int((right & ~verifier.judge(attacked, y).wrong).sum())
    clean, robust = map(sum, zip(*ranks.gather((clean, robust)), strict=True))
    return clean / len(data), robust / len(data)
