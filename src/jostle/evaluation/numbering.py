"""Stop where the labels are numbered differently from the model's outputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from jostle.data.question import class_name
from jostle.data.samples import Samples
from jostle.errors import InputError

_LEAST_GAINED = 10  # samples, below which a better fit may be chance
_FAR_BETTER = 4  # times as many right, of the samples that another numbering relabels
_MOST_SHOWN = 6


def require_same_numbering(data: Samples, predictions: Tensor, classes: int) -> None:
    """Refuse labels that fit the clean `predictions` far better under another usual numbering."""
    labels = data.labels
    cause, outputs = max(
        _numberings(data, predictions, classes),
        key=lambda numbering: int((numbering[1][labels] == predictions).sum()),
    )
    other = outputs[labels]
    moved = other != labels
    was, now = (int((predictions == one)[moved].sum()) for one in (labels, other))
    changed = labels[moved & (predictions == other)].unique().tolist()
    if len(changed) < 2 or now < max(_LEAST_GAINED, _FAR_BETTER * was, int(moved.sum()) / 2):
        return
    before, after = ((predictions == one).double().mean() for one in (labels, other))
    pairs = [f"{class_name(label, data)!r} is output {int(outputs[label])}" for label in changed]
    shown = ", ".join(pairs[:_MOST_SHOWN]) + ", and so on" * (len(pairs) > _MOST_SHOWN)
    raise InputError(
        f"The model's clean accuracy is {before:.1%}, but it would be {after:.1%} if {cause}: "
        f"{shown}. Number the labels as the model does. In the command, pass --classes with a text "
        "file that has the label of each output on a line, in order."
    )


def _numberings(data: Samples, predictions: Tensor, classes: int) -> Iterator[tuple[str, Tensor]]:
    """Each with its description, and the model's output for each label."""
    yield "the labels count from 1", torch.arange(classes) - 1
    as_text = torch.tensor(sorted(range(classes), key=str))
    yield "its classes are sorted as text, as ImageFolder sorts 10 before 2", as_text.argsort()
    yield "the labels were sorted as text, and its classes as numbers", as_text
    if data.ranked:  # jostle only guessed their order, so any other is as likely
        pairs, counts = (data.labels * classes + predictions).unique(return_counts=True)
        usual = dict(divmod(pair, classes) for pair in pairs[counts.argsort(stable=True)].tolist())
        if len(set(usual.values())) == len(usual):
            outputs = torch.tensor([usual.get(label, label) for label in range(classes)])
            yield "its classes are not in sorted order", outputs
