"""What examples are crafted on: one model, or several at once."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from jostle.devices import with_float64
from jostle.errors import InputError
from jostle.models.classifier import Classifier, Traits
from jostle.parts.logits import widen

Sources = Sequence[str | Sequence[str]]


def read_sources(sources: Sources | None, names: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The members of each source, by its name."""
    given = list(names) if sources is None else [sources] if isinstance(sources, str) else sources
    groups = [tuple(source) if isinstance(source, tuple | list) else (source,) for source in given]
    if not (groups and all(groups)):
        raise InputError("There is no model to craft on. Name at least one in each source.")
    for member in (member for group in groups for member in group):
        if not isinstance(member, str) or member not in names:
            shown = repr(member) if isinstance(member, str) else f"A {type(member).__name__}"
            raise InputError(f"{shown} is not a model's name. Choose from {', '.join(names)}.")
    return {" + ".join(map(str, group)): tuple(map(str, group)) for group in groups}


def joined(members: Sequence[Classifier]) -> Classifier:
    """The mean of the members' logits (Dong et al., 2018)."""

    def mean_logits(x: Tensor) -> Tensor:
        logits = [member.logits(x) for member in members]
        return logits[0] if len(logits) == 1 else torch.stack(list(map(widen, logits))).mean(0)

    # The member that is hardest to differentiate decides how all are.
    kinds = ("own", "zero", "nan", "missing", "reentrant")
    worst = max((m.traits for m in members), key=lambda traits: kinds.index(traits.gradient))
    spoils_all = len(members) == 1 or worst.backward_error or worst.gradient == "reentrant"
    traits = Traits(
        worst.classes,
        gradient=worst.gradient if spoils_all else "own",
        backward_error=worst.backward_error,
    )
    return Classifier(mean_logits, with_float64(members[0].device), traits=traits)
