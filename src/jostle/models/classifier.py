"""A user's model behind one interface: inputs in, logits out, passes counted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.models.borrowing import (
    EvalMode,
    differentiable_rnns,
    isolated,
    seed_model_noise,
    usable_device,
)
from jostle.models.intercept import FinalSquash
from jostle.models.outputs import scores_in

Model = Callable[[Tensor], Any]


@dataclass
class Passes:
    """A pass is one sample going forward or backward through the model."""

    forward: int = 0
    backward: int = 0


class Classifier:
    """Calls the model as its owner would: on its device, at its precision. Made by `borrow`."""

    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype | None) -> None:
        self.model, self.device, self.dtype = model, device, dtype
        self.passes = Passes()
        self.before_pass: Callable[[], None] = lambda: None
        self.classes = 0
        self.was_training = False
        self.company: Tensor | None = None
        """Inputs to send along with a single one, for which batch statistics are undefined."""
        self.modules: list[nn.Module] = []
        """The outermost modules that hold the model's weights."""
        self.squash: str | None = None
        """The name of the saturating function that the model ends in, if any."""
        self.binary_head: Literal["logit", "probability"] | None = None
        self._layout = torch.preserve_format

    def with_layout(self, layout: torch.memory_format) -> Self:
        """A twin that hands the model its inputs in `layout`, and counts in the same passes."""
        twin = copy(self)
        twin._layout = layout
        return twin

    def through(self, stand_in: Model) -> Self:
        """A twin that calls `stand_in` for the model."""
        twin = copy(self)
        twin.model = stand_in
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        """The scores that decide the model's prediction."""
        scores = self.scores(x)
        if self.binary_head == "probability":
            return torch.cat([1 - scores, scores], 1)
        return _two_sided(scores)

    def unsquashed(self, x: Tensor) -> Tensor:
        """The logits that went into the model's final squash, which cannot have saturated."""
        with FinalSquash() as watch:
            scores = self.scores(x)
        found = watch.behind(scores)
        return _two_sided(found.before if found else scores)

    def scores(self, x: Tensor) -> Tensor:
        if len(x) == 1 and self.company is not None:
            return self.scores(torch.cat([x, self.company.to(x)]))[:1]
        self.before_pass()
        output = self._output(x)
        self.passes.forward += len(x)
        return scores_in(output, len(x)).to(x.device)

    def check_classes(self, name: str, classes: Tensor) -> None:
        least, most = int(classes.min()), int(classes.max())
        if least < 0 or most >= self.classes:
            raise InputError(
                f"The {name} run from {least} to {most}, but the model has {self.classes} classes. "
                f"Number them from 0 to {self.classes - 1}, in the order of the model's outputs."
            )

    def _output(self, x: Tensor) -> Any:
        # The copy protects the search from models that change their input in place.
        try:
            return self.model(x.to(self.device, self.dtype, copy=True, memory_format=self._layout))
        except RuntimeError as error:
            if self._layout == torch.preserve_format or isinstance(error, torch.OutOfMemoryError):
                raise
        # A branch that the layout's trial did not take may need the usual one.
        return self.model(x.to(self.device, self.dtype, copy=True))

    def _meet(self, x: Tensor) -> None:
        try:
            with FinalSquash() as watch:
                scores = self.scores(x)
        except (torch.OutOfMemoryError, InputError):
            raise
        except Exception as error:  # the user's code may fail in any way
            raise InputError(
                f"The model failed on {x.dtype} inputs of shape {tuple(x.shape)} on {self.device}: "
                f"{error!r}\nCheck the inputs' size, channel order, type and device."
            ) from error
        found = watch.behind(scores)
        if scores.shape[1] == 1:
            self.binary_head = "probability" if found and found.is_probability else "logit"
        # A single logit is compared with 0, a threshold that a shift after the squash would move.
        self.squash = found.name if found and self.binary_head != "logit" else None
        self.classes = max(2, scores.shape[1])


@contextmanager
def borrow(
    model: Model, example: Tensor, device: str | torch.device | None = None, seed: int = 0
) -> Iterator[Classifier]:
    """Lend `model` in evaluation mode, after one trial pass on the inputs `example`.

    Inputs go to `device`: by default that of the model's weights, or else that of `example`.
    """
    if not callable(model):
        raise InputError(
            f"The model must be an nn.Module or a function, not a {type(model).__name__}. "
            "If this is a state dict, load it into its architecture first."
        )
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    weight = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
    home = example.device if weight is None else weight.device
    classifier = Classifier(
        model, usable_device(device or home), None if weight is None else weight.dtype
    )
    modes = EvalMode()
    with isolated(classifier.device):
        seed_model_noise(classifier.device, seed)
        try:
            if isinstance(model, nn.Module):
                modes.adopt(model)
            with modes.adopting_all_called():
                classifier._meet(example.detach().to(classifier.device))
            classifier.was_training, classifier.modules = modes.found_training, modes.outermost
            with differentiable_rnns(modes.outermost):
                yield classifier
        finally:
            modes.restore()


def _two_sided(scores: Tensor) -> Tensor:
    """A single logit z stands for the two logits (0, z)."""
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores
