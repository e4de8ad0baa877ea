"""Where tensors live, and how to work with a device without making the host wait for it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor

HOST = torch.device("cpu")

_callers_default = ContextVar("callers_default", default=HOST)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. From ordinary memory, that waits for all of a GPU's queued work."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def surely(tensor: Tensor, holds: Callable[[Tensor], Tensor]) -> bool:
    """Whether `holds` is true of every element. False on a device, where asking would stall it.

    It may only guard a shortcut that changes no result.
    """
    return tensor.is_cpu and bool(holds(tensor).all())


@cache
def with_float64(device: torch.device) -> torch.device:
    """`device`, or the host if it cannot compute in float64, as Apple's GPUs cannot."""
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except torch.OutOfMemoryError:  # no answer to keep
        raise
    except (TypeError, RuntimeError):
        return HOST
    return device


@contextmanager
def host_by_default() -> Iterator[None]:
    """Set `torch.set_default_device` aside: a tensor for which jostle names none is the host's."""
    default = torch.empty(0).device
    if default == HOST:  # a device context slows every operation down
        yield
        return
    token = _callers_default.set(default)
    try:
        with HOST:
            yield
    finally:
        _callers_default.reset(token)


def callers_default() -> AbstractContextManager[Any]:
    """Undo `host_by_default` for a call of the user's code."""
    default = _callers_default.get()
    return nullcontext() if default == HOST else default
