"""Call the losses, starts and update rules that users write, and trust none of their results."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jostle.devices import callers_default
from jostle.engine import Task
from jostle.engine.probe import OfOutputs
from jostle.errors import InputError
from jostle.models.gradients import Objective
from jostle.parts.losses import Loss
from jostle.parts.step import Step, Update
from jostle.results.notice import Notice
from jostle.rows import map_leaves
from jostle.threat.criterion_goal import CriterionGoal

_ONE_EACH = "Return one value for each sample, as with reduction='none'."


def is_users(part: object) -> bool:
    return not type(part).__module__.startswith("jostle.")


def asks_for(function: Callable[..., Any], after: int = 3) -> list[str]:
    """List the parameters without a default that are left `after` the positional arguments."""
    if not is_users(function):  # inspecting them would slow each step
        return []
    try:
        signature = inspect.signature(getattr(function, "forward", function))
        given = signature.bind_partial(*[None] * after).arguments
    except (TypeError, ValueError):  # the call itself will say what is wrong
        return []
    return [
        name
        for name, parameter in signature.parameters.items()
        if name not in given
        and parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]


def objective_of(loss: Loss, task: Task, strict: bool) -> Objective:
    """Bind a loss to a batch. With `strict`, a loss that reduces the batch is an error."""
    offered = {
        "clean_inputs": lambda: _shaped(task.region.center, task),
        "clean_logits": lambda: task.clean_logits,
    }
    extras = _requested("loss", loss, 3, offered)
    # Under a criterion, a user's loss is written for the model's outputs and the user's labels.
    of_outputs = isinstance(task.goal, CriterionGoal) and is_users(loss)
    labels = task.goal.given_labels(task.labels) if of_outputs else task.labels

    def objective(logits: Tensor) -> Tensor:
        with callers_default():
            value = loss(logits, labels, task.targets, **extras)
        if not isinstance(value, Tensor) or (logits.requires_grad and not value.requires_grad):
            raise InputError("The loss must be a tensor with a gradient by the logits.")
        if value.ndim and value.numel() == len(logits):
            return value.flatten()
        if of_outputs and value.shape[:1] == logits.shape[:1]:  # such as a value for each pixel
            return value.flatten(1).sum(1)
        if strict:
            raise InputError(
                f"The loss has shape {tuple(value.shape)} for {len(logits)} samples, but this "
                f"attack follows the loss of each sample. {_ONE_EACH}"
            )
        Notice(
            "The loss does not give one value for each sample. If it is a mean, the steps of raw "
            f"gradients shrink with the size of the batch. {_ONE_EACH}",
            "reduced-loss",
        ).warn()
        return value

    return OfOutputs(objective) if of_outputs else objective


def start_from(function: Callable[..., Tensor], task: Task) -> Tensor:
    """Call a user's start, and clip its points to the threat."""
    region = task.region
    x, radius = _shaped(region.center, task), region.radius
    offered = {
        "eps": lambda: radius.reshape(
            x.shape if radius.shape[1] > 1 else (-1, *[1] * (x.ndim - 1))
        ),
        "labels": lambda: task.goal.given_labels(task.labels),
        "index": lambda: task.samples,
    }
    with callers_default():
        points = function(x, **_requested("start", function, 1, offered))
    return region.clip(_checked_points("The start", points, x).flatten(1))


def update_with(rule: Update, gradient: Tensor, state: Any, step: Step) -> tuple[Tensor, Any]:
    """Call a user's update rule, and project its points on the threat."""
    # It gets a copy, since the point may also be the clean input or the best one so far.
    with callers_default():
        moved = rule.update(gradient, state, replace(step, point=step.point.clone()))
    if not isinstance(moved, tuple) or len(moved) != 2:
        raise InputError("An update rule's update must return the pair (point, state).")
    points = _checked_points("An update rule's update", moved[0], step.point)
    return step.project(points), checked_state(moved[1], len(points))


def checked_state(state: Any, rows: int) -> Any:
    """Refuse a state without one row for each sample, since rows enter and leave the batch."""

    def require_rows(leaf: Any) -> Any:
        if leaf is None or (isinstance(leaf, Tensor) and leaf.shape[:1] == (rows,)):
            return leaf
        held = f"a tensor of shape {tuple(leaf.shape)}" if isinstance(leaf, Tensor) else repr(leaf)
        raise InputError(
            f"The update rule's state holds {held}, but needs tensors with one row for each of the "
            f"{rows} samples. Keep settings on the rule itself, and count steps by step.number."
        )

    return map_leaves(require_rows, state, other=require_rows)


def _requested(
    role: str, function: Callable[..., Any], after: int, offered: dict[str, Callable[[], Any]]
) -> dict[str, Any]:
    names = asks_for(function, after)
    if unknown := [name for name in names if name not in offered]:
        raise InputError(
            f"The {role} asks for {unknown[0]!r}. It can ask for {' and '.join(offered)}. Give "
            "other parameters a default, or bind them with functools.partial."
        )
    return {name: offered[name]() for name in names}


def _checked_points(source: str, points: Any, like: Tensor) -> Tensor:
    if not isinstance(points, Tensor) or points.shape != like.shape:
        got = tuple(points.shape) if isinstance(points, Tensor) else f"a {type(points).__name__}"
        raise InputError(f"{source} must give points of shape {tuple(like.shape)}, not {got}.")
    points = points.detach().to(like)
    return torch.where(points.isfinite(), points, like)  # such as 0/0 on a zero gradient


def _shaped(rows: Tensor, task: Task) -> Tensor:
    return rows.reshape(-1, *task.region.shape).clone()
