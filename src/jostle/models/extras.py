"""Further model inputs, such as an attention mask, which go with each row and never change."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

Extras = Mapping[str | int, Tensor]
"""By keyword, or by position counted from 1."""

# Set around a pass, since the many ways of taking gradients know nothing but the perturbed input.
_of_the_batch: ContextVar[Extras | None] = ContextVar("extras", default=None)


def accepted_by(model: Any) -> list[str]:
    """The names of the model's parameters after its first."""
    if isinstance(model, nn.DataParallel | DistributedDataParallel):
        return accepted_by(model.module)
    if (compiled := getattr(model, "_orig_mod", None)) is not None:
        return accepted_by(compiled)
    forward = getattr(model, "forward", model)
    try:
        parameters = inspect.signature(forward).parameters.values()
    except (TypeError, ValueError):  # built in, or TorchScript
        arguments = forward.schema.arguments if hasattr(forward, "schema") else ()
        return [argument.name for argument in arguments if argument.name != "self"][1:]
    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)][1:]


@contextmanager
def passing(extras: Extras | None) -> Iterator[None]:
    """Calls of any classifier get `extras` along with their rows."""
    token = _of_the_batch.set(extras)
    try:
        yield
    finally:
        _of_the_batch.reset(token)


def arguments_for(
    x: Tensor, stand_ins: Extras, clean_type: torch.dtype
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """Copies with a row for each of `x`. Those of the clean inputs' type are cast as `x` was.

    Trials, which compare the model with itself, get `stand_ins`. Padding repeats the real rows.
    """
    if not stand_ins:
        return [], {}
    rows = {
        name: values[torch.arange(len(x), device=values.device) % len(values)].to(
            x.device, x.dtype if values.dtype == clean_type else None
        )
        for name, values in (_of_the_batch.get() or stand_ins).items()
    }
    positional = [rows[number] for number in sorted(n for n in rows if isinstance(n, int))]
    return positional, {name: values for name, values in rows.items() if isinstance(name, str)}
