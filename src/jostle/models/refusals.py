"""What autograd may refuse on any branch of a model, and the ways around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@dataclass
class Refusals:
    """Noted in whichever pass first meets them, since an inspection cannot take every branch."""

    freeze_weights: Callable[[], None] = lambda: None
    reentrant: bool = False
    """A reentrant checkpoint allows only a backward pass that runs to all leaves."""
    inference_tensors: bool = False
    """A tensor that was made in inference mode cannot be saved for a backward pass."""

    def learn(self, error: RuntimeError) -> bool:
        """Whether the pass that raised `error` is worth repeating."""
        if not self.reentrant and "compatible with .grad()" in str(error):
            self.expect_reentrant()
        elif not self.inference_tensors and "Inference tensors cannot be saved" in str(error):
            self.inference_tensors = True
        else:
            return False
        return True

    def expect_reentrant(self) -> None:
        self.reentrant = True
        self.freeze_weights()  # they are leaves too


class OrdinaryTensors(TorchFunctionMode):
    """Gives each function copies of its inference tensors, wherever the model keeps those."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_grad_enabled():
            args, kwargs = _ordinary(args), {name: _ordinary(v) for name, v in kwargs.items()}
        return func(*args, **kwargs)


def _ordinary(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_ordinary, value))
    return value.detach().clone() if isinstance(value, Tensor) and value.is_inference() else value
