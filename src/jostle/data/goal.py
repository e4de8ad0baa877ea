"""Read the arguments that say what counts as success."""

from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Integral
from typing import Any

import torch

from jostle.data.columns import composed
from jostle.data.samples import Samples, read_classes
from jostle.data.subset import Subset
from jostle.errors import InputError
from jostle.threat.goals import Goal, goal_for


def read_goal(targets: Any, reject: Any, data: Samples) -> Goal:
    """A class is given by its number, or by its name if the data has names."""
    listed = () if reject is None else reject if _is_many(reject) else [reject]
    rejected = tuple(sorted({class_number("reject", one, data) for one in listed}))
    if targets is None:
        return goal_for(None, rejected)
    if isinstance(targets, Set | Mapping | Iterator):
        raise InputError(
            "targets takes one class, or a list with one for each sample, not a "
            f"{type(targets).__name__}. To ask about several classes, run once for each."
        )
    if not _is_many(targets):
        targets = [class_number("targets", targets, data)] * len(data)
    elif any(isinstance(one, str) for one in targets[:1]):
        targets = [class_number("targets", one, data) for one in targets]
    goal = goal_for(wanted := read_classes("targets", targets, len(data)), rejected)
    if both := set(rejected) & set(wanted.unique().tolist()):
        raise InputError(
            f"Class {min(both)} is both a target and a rejection, which is no success. To ask "
            "whether inputs can be made to be rejected, leave out reject."
        )
    return goal


def of_classes(data: Samples, classes: Iterable[Any]) -> Samples:
    """The samples that have one of these labels."""
    wanted = sorted({class_number("--source-classes", one, data) for one in classes})
    if absent := set(wanted) - set(data.labels.unique().tolist()):
        raise InputError(f"No sample is labelled {min(absent)}. Check --source-classes.")
    chosen = torch.isin(data.labels, torch.tensor(wanted)).nonzero()[:, 0]
    listed = ", ".join(map(str, wanted))
    return Subset(data, chosen, f"the {len(chosen)} of {len(data)} that are labelled {listed}")


def class_number(argument: str, given: Any, data: Samples) -> int:
    if isinstance(given, str):
        given, names = composed(given), [composed(name) for name in data.class_names or ()]
        alike = [name for name in names if name.casefold() == given.strip().casefold()]
        if given in names or len(alike) == 1:
            return names.index(given if given in names else alike[0])
        if given.strip().isdecimal():
            return int(given)
    number = getattr(given, "item", lambda: given)()
    if isinstance(number, Integral) and not isinstance(number, bool):
        return int(number)
    named = ", ".join(map(repr, list(data.class_names or ())[:8]))
    raise InputError(
        f"{argument} takes the number of a class{f' or a name such as {named}' * bool(named)}, "
        f"not {given!r}."
    )


def _is_many(value: Any) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )
