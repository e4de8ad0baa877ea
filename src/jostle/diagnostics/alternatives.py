"""Other backward passes that a model allows."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.models.classifier import Classifier
from jostle.models.surrogate import Entries, View, reader_for

_MOST_ENTRIES = 8
_SAME_SIGNS = 0.98


def skips_that_differ(classifier: Classifier, view: View, x: Tensor) -> list[View]:
    """Views that leave out some of the model's first steps, and so point somewhere else.

    Leaving out a plain normalisation changes no sign, so on most models there are none.
    """
    entries = Entries(x)
    with torch.no_grad(), entries.watching():
        classifier(x)
    found, known = [], [_signs(classifier, view, x)]
    for entry in range(min(len(entries.seen), _MOST_ENTRIES)):
        skip = replace(view, backward="skip", entry=entry)
        signs = _signs(classifier, skip, x)
        if signs.any() and all((signs == other).float().mean() < _SAME_SIGNS for other in known):
            found.append(skip)
            known.append(signs)
    return found


def _signs(classifier: Classifier, view: View, x: Tensor) -> Tensor:
    try:
        reading = reader_for(classifier, view).read(
            x, lambda logits: logits.topk(2).values.diff()[:, 0]
        )
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # the part that was left in is not differentiable either
        return torch.zeros_like(x)
    return reading.gradient.nan_to_num(0).sign()
