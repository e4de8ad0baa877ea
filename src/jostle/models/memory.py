"""Tell a batch that is too large from other failures, and try again with half of it."""

from dataclasses import dataclass, field
from typing import Any, Self

import torch

from jostle.errors import InputError

# Only the allocators of CUDA and XPU raise OutOfMemoryError. The others say it in words.
_TOO_LARGE = (
    "out of memory",
    "DefaultCPUAllocator",
    "_STATUS_ALLOC_FAILED",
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
    """A block that may fail in any way, which is noted. Only a batch that is too large gets out."""

    failures: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if not isinstance(error, Exception) or too_large(error):
            return False
        self.failures.append(_first_line(error))
        return True


def _first_line(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
