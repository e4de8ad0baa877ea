"""TF32: NVIDIA's GPUs since Ampere may round the factors of a float32 product to 10 bits.

PyTorch has two sets of switches for it. The newer `fp32_precision` decides, and the older ones set
it too. An older one cannot be read while the two disagree, so both are switched.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock
from typing import Any

import torch

from jostle.models.context import switch_off_cudnn

TF32_ERROR = 0.015
"""As a share of the logits' size. ResNets err by up to 0.0065, and two runs may err both ways."""

_BACKENDS: Any = torch.backends
_NEWER = {
    "conv": _BACKENDS.cudnn.conv,
    "matmul": _BACKENDS.cuda.matmul,
    "rnn": _BACKENDS.cudnn.rnn,
    **{f"{name} on a CPU": getattr(_BACKENDS.mkldnn, name) for name in ("conv", "matmul", "rnn")},
}
# The switches belong to the process, so the last thread to leave puts them back.
_lock, _users, _undo = Lock(), list[None](), ExitStack()


def tf32_on(device: torch.device) -> tuple[str, ...]:
    """The operations that may use it there, as the switches stand."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return ()
    return tuple(name for name in ("conv", "matmul") if _NEWER[name].fp32_precision == "tf32")


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute float32 in full, so that the outputs are those of any other device."""
    try:
        with _lock:
            _users.append(None)
            if len(_users) == 1:
                _switch_off(_undo)
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _undo.close()


def _switch_off(undo: ExitStack) -> None:
    for switch in _NEWER.values():
        undo.callback(_set, switch, switch.fp32_precision)
    with suppress(RuntimeError):
        switch_off_cudnn("allow_tf32", undo)
    with suppress(RuntimeError):
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            undo.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    for switch in _NEWER.values():
        if switch.fp32_precision != "none":
            _set(switch, "ieee")


def _set(switch: Any, precision: str) -> None:
    """Try inheriting the precision first, so that a switch for all operations keeps its reach."""
    for value in ("none", precision):
        if switch.fp32_precision != precision:
            switch.fp32_precision = value
