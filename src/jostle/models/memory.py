"""Find out how large a batch may be, and try again with half of one that is too large."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from jostle.errors import InputError

# Only the allocators of CUDA and XPU raise OutOfMemoryError. The others say it in words.
_TOO_LARGE = (
    "out of memory",
    "DefaultCPUAllocator",
    "_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
    "unable to find an engine",  # cuDNN, when no kernel's workspace fits
    "Unable to find a valid cuDNN algorithm",
    "CUDNN_STATUS_NOT_SUPPORTED",  # a tensor with more rows or elements than a kernel can index
    "32-bit index math",
    "canUse32BitIndexMath",
)


def too_large(error: BaseException) -> bool:
    """Whether a smaller batch may cure `error`."""
    in_words = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _TOO_LARGE)
    return in_words or isinstance(error, torch.OutOfMemoryError)


def halved(rows: int, error: RuntimeError) -> int:
    """The batch size to try after `error` on `rows` rows. Raises if halving cannot help."""
    if not too_large(error):
        raise error
    if rows == 1:
        raise InputError(
            f"The device ran out of memory on a single sample, or cannot run it "
            f"({_first_line(error)}). Free it, or use a larger device, smaller inputs or the CPU."
        ) from error
    return rows // 2


@dataclass
class Attempt:
    """Swallows and notes the errors of a block, except for that of a batch that is too large."""

    failures: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if not isinstance(error, Exception) or too_large(error):
            return False
        self.failures.append(_first_line(error))
        return True


def free_bytes(device: torch.device) -> int:
    """The free memory of a GPU, with the blocks that PyTorch holds in reserve."""
    gpu = torch.get_device_module(device)
    spare = gpu.memory_reserved(device) - gpu.memory_allocated(device)
    return int(gpu.mem_get_info(device)[0] + spare)


def saved_bytes(forward: Callable[[Tensor], Tensor], x: Tensor) -> int:
    """What a forward pass keeps for its backward pass, weights included."""
    storages = set()

    def note(tensor: Tensor) -> None:
        if tensor.layout is torch.strided:
            storages.add(tensor.untyped_storage())

    with Attempt(), torch.enable_grad(), saved_tensors_hooks(note, lambda nothing: nothing):
        forward(x.detach().requires_grad_())  # a model without gradients keeps nothing
    return sum(storage.nbytes() for storage in storages)


def _first_line(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
