"""Read the arguments that say what may change and what counts as success, for the data at hand."""

from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Integral
from typing import Any

import torch

from jostle.criteria import Criterion
from jostle.data.by_name import aligned, aligned_bounds
from jostle.data.samples import Samples, read_classes
from jostle.data.subset import Subset
from jostle.errors import InputError
from jostle.names import Names
from jostle.threat import Threat
from jostle.threat.criterion_goal import CriterionGoal
from jostle.threat.goals import Goal, goal_for
from jostle.types import Bounds, Classes, Features, Groups, Radius


def read_threat(
    data: Samples,
    *,
    eps: Radius | None = None,
    norm: str = "Linf",
    patch: int | tuple[int, int] | None = None,
    targets: Classes | None = None,
    reject: Classes | None = None,
    criterion: Criterion | None = None,
    bounds: Bounds = (0.0, 1.0),
    mask: Features | None = None,
    integer: Features | None = None,
    one_hot: Groups | None = None,
    eight_bit: bool = False,
    may_be_unlimited: bool = False,
) -> Threat:
    """Build the threat for `data`. The arguments are those of `jostle.evaluate`."""
    if criterion is None:
        goal = read_goal(aligned("targets", targets, data, by_column=False), reject, data)
    else:
        goal = _goal_of(criterion, targets, reject)
    return Threat.build(
        data.shape,
        aligned("eps", eps, data),
        norm,
        aligned_bounds(bounds, data),
        aligned("mask", _names_or_flags(mask), data),
        eight_bit,
        integer=aligned("integer", _names_or_flags(integer), data),
        one_hot=one_hot,
        patch=patch,
        goal=goal,
        feature_names=data.feature_names,
        boolean_columns=data.boolean_columns,
        may_be_unlimited=may_be_unlimited,
    )


def read_goal(targets: Any, reject: Any, data: Samples) -> Goal:
    """Read `targets` and `reject`, which give classes by their numbers or their names."""
    listed = () if reject is None else reject if _is_many(reject) else [reject]
    rejected = tuple(sorted(set(class_numbers("reject", listed, data))))
    if targets is None:
        return goal_for(None, rejected)
    if isinstance(targets, Set | Mapping | Iterator):
        raise InputError(
            "targets takes one class, or a list with one for each sample, not a "
            f"{type(targets).__name__}. To ask about several classes, run once for each."
        )
    if not _is_many(targets):
        targets = class_numbers("targets", [targets], data) * len(data)
    elif data.labels_are_names or any(isinstance(one, str) for one in targets[:1]):
        targets = class_numbers("targets", targets, data)
    goal = goal_for(wanted := read_classes("targets", targets, len(data)), rejected)
    if both := set(rejected) & set(wanted.unique().tolist()):
        raise InputError(
            f"Class {class_name(min(both), data)} is both a target and a rejection, which is no "
            "success. To ask whether inputs can be made to be rejected, leave out reject."
        )
    return goal


def _goal_of(criterion: Criterion, targets: object, reject: object) -> Goal:
    if not callable(criterion) or isinstance(criterion, type):
        raise InputError(
            "criterion must be a function (outputs, labels) -> margins, or a ready-made one such "
            f"as jostle.criteria.TopK(5), with the parentheses; got {criterion!r}."
        )
    if targets is not None or reject is not None:
        raise InputError(
            f"{'reject' if targets is None else 'targets'} cannot be combined with a criterion, "
            "under which there are no classes. Let the criterion say all that counts as success."
        )
    return CriterionGoal(criterion=criterion)


def of_classes(data: Samples, classes: Iterable[Any]) -> Samples:
    """Keep the samples that have one of these labels."""
    wanted = sorted(set(class_numbers("--source-classes", classes, data)))
    if absent := set(wanted) - set(data.labels.unique().tolist()):
        raise InputError(
            f"No sample is labelled {class_name(min(absent), data)}. Check --source-classes."
        )
    chosen = torch.isin(data.labels, torch.tensor(wanted)).nonzero()[:, 0]
    listed = ", ".join(class_name(number, data) for number in wanted)
    return Subset(data, chosen, f"the {len(chosen)} of {len(data)} that are labelled {listed}")


def class_numbers(argument: str, classes: Iterable[Any], data: Samples) -> list[int]:
    """Find the model's output for each class, which is given by its name or its number."""
    names = Names("class", data.class_names)
    given = (getattr(one, "item", lambda one=one: one)() for one in classes)
    return [
        int(one)
        if isinstance(one, Integral) and not (isinstance(one, bool) or data.labels_are_names)
        else names.position(argument, one)
        for one in given
    ]


def class_name(number: int, data: Samples) -> str:
    names = data.class_names or ()
    return names[number] if 0 <= number < len(names) else str(number)


def named_classes(goal: Goal, data: Samples) -> dict[str, str]:
    """Name the goal's target and its rejections for a report, keyed by their numbers as text."""
    aimed = [] if goal.aim is None or len(goal.aim.unique()) > 1 else [int(goal.aim[0])]
    names = {str(number): class_name(number, data) for number in (*aimed, *goal.rejected)}
    return {number: name for number, name in names.items() if name != number}


def _names_or_flags(features: Any) -> Any:
    """Turn a Series of names into a list, since its index means nothing."""
    lists_names = hasattr(features, "iloc") and features.ndim == 1 and features.dtype.kind == "O"
    return list(features) if lists_names and isinstance(features.iloc[0], str) else features


def _is_many(value: Any) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )
