"""Work with a device without making the host wait for it."""

from collections.abc import Callable

import torch
from torch import Tensor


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
