"""A user's model behind one interface: inputs in, logits out, passes counted."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from jostle.devices import callers_default, with_float64
from jostle.errors import InputError
from jostle.models.extras import Extras, arguments_for
from jostle.models.memory import too_large
from jostle.models.outputs import scores_in
from jostle.models.refusals import OrdinaryTensors, Refusals
from jostle.models.squash import FinalSquash
from jostle.threat import Goal

Model = Callable[..., Any]


@dataclass
class Passes:
    """A pass is one sample going forward or backward through the model."""

    forward: int = 0
    backward: int = 0
    calls: int = 0
    before_each: Callable[[], None] = field(default=lambda: None, compare=False)
    """Called before each call of the model."""

    @property
    def total(self) -> int:
        return self.forward + self.backward


@dataclass(frozen=True)
class Traits:
    """What the inspection of a model found."""

    classes: int = 0
    any_outputs: bool = False
    """A criterion reads the outputs as they are, and `classes` counts the scores that it gives."""
    least_rows: int = 1
    most_rows: int | None = None
    """The sizes of batch that the model takes."""
    input_type: torch.dtype | None = None
    """What inputs are cast to, if anything."""
    autocast: torch.dtype | None = None
    tf32: tuple[str, ...] = ()
    """The operations that may round to TF32 in an attack's reads."""
    binary_head: Literal["logit", "probability"] | None = None
    output: Literal["logits", "probabilities", "log-probabilities"] = "logits"
    squash: str | None = None
    """The name of the saturating function that the model ends in."""
    resolution: float = 0.0
    """The relative error of the logits, from their type or from noise."""
    was_training: bool = False
    stateful: bool = False
    random: bool = False
    batch_dependent: bool = False
    gradient: Literal["own", "reentrant", "zero", "nan", "missing"] = "own"
    """Here "reentrant" is the model's own gradient, through a reentrant checkpoint."""
    backward_error: str | None = None

    @property
    def saturates(self) -> bool:
        """Whether the outputs lose margins or gradients. Those of a plain log_softmax do not."""
        harmless = (self.squash, self.output) == ("log_softmax", "log-probabilities")
        return self.output == "probabilities" or not (self.squash is None or harmless)


@dataclass(frozen=True)
class Classifier:
    """Calls the model as its owner would: on its device, at its precision. Made by `open_model`."""

    model: Model
    device: torch.device
    dtype: torch.dtype | None = None
    traits: Traits = Traits()
    passes: Passes = field(default_factory=Passes)
    modules: Sequence[nn.Module] = ()
    """The outermost modules that hold the model's weights."""
    padding: Tensor | None = None
    """Inputs to fill up a batch that is too small for the model."""
    extras: Extras = field(default_factory=dict)
    """The further inputs of one sample, for calls outside `extras.passing`."""
    around: Sequence[Callable[[], AbstractContextManager[Any]]] = ()
    """Entered for each call of the model."""
    layout: torch.memory_format = torch.preserve_format
    refusals: Refusals = field(default_factory=Refusals, compare=False)

    @property
    def classes(self) -> int:
        return self.traits.classes

    @property
    def attack_device(self) -> torch.device:
        """Where attacks move their points and examples are checked, which takes float64."""
        return with_float64(self.device)

    def __call__(self, x: Tensor) -> Tensor:
        """The scores that decide the model's prediction."""
        scores = self.in_fitting_batches(self.scores, x)
        if self.traits.any_outputs:
            return scores
        if self.traits.binary_head == "probability":
            return torch.cat([1 - scores, scores], 1)
        return two_sided(scores)

    def logits(self, x: Tensor) -> Tensor:
        """Scores in the same order that cannot have saturated."""
        if not self.traits.saturates:
            return self(x)
        if self.traits.squash:
            return two_sided(self.in_fitting_batches(self._before_squash, x))
        probabilities = self(x)
        return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()

    def scores(self, x: Tensor) -> Tensor:
        """One call of the model."""
        self.passes.before_each()
        self.passes.calls += 1
        try:
            with self.as_given():
                output = self._output(x, self.layout)
        except RuntimeError as error:
            if not self.refusals.learn(error):
                raise
        else:
            self.passes.forward += (rows := len(x))
            return scores_in(output, rows, self.traits.any_outputs)
        return self.scores(x)

    def as_given(self) -> ExitStack:
        """Put the model in the state and the context in which it is to be called."""
        stack = ExitStack()
        stack.enter_context(callers_default())
        for context in self.around:
            stack.enter_context(context())
        if self.refusals.inference_tensors:
            stack.enter_context(OrdinaryTensors())
        if kind := self.traits.autocast:
            # A weight cached under no_grad would get no gradient in the caller's own pass.
            stack.enter_context(torch.autocast(self.device.type, kind, cache_enabled=False))
        return stack

    def in_fitting_batches(self, call: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        rows, most = len(x), self.traits.most_rows
        if most and rows > most:
            return torch.cat([self.in_fitting_batches(call, part) for part in x.split(most)])
        found = call(x) if rows >= self.traits.least_rows else call(self.padded(x))[:rows]
        # A copy, since a model may write its next output into the same tensor.
        return found.to(x.device, copy=True)

    def padded(self, x: Tensor) -> Tensor:
        missing = self.traits.least_rows - len(x)
        if missing <= 0 or self.padding is None:
            return x
        return torch.cat([x, self.padding[torch.arange(missing) % len(self.padding)].to(x)])

    def fitting(self, batch_size: int) -> int:
        return min(batch_size, self.traits.most_rows or batch_size)

    def check_classes(self, name: str, classes: Tensor) -> None:
        least, most = int(classes.min()), int(classes.max())
        if least < 0 or most >= self.classes:
            raise InputError(
                f"The {name} run from {least} to {most}, but the model has {self.classes} classes. "
                f"Number them from 0 to {self.classes - 1}, in the order of the model's outputs."
            )

    def check_question(self, labels: Tensor, goal: Goal) -> None:
        if self.traits.any_outputs:
            return
        self.check_classes("labels", labels)
        if goal.aim is not None:
            self.check_classes("targets", goal.aim)
        if goal.rejected:
            self.check_classes("classes in reject", torch.tensor(goal.rejected))
        accepted = labels[~torch.isin(labels, torch.tensor(goal.rejected, dtype=labels.dtype))]
        if goal.rival_count(accepted if len(accepted) else labels, self.classes) < 1:
            raise InputError(
                f"With reject={list(goal.rejected)}, none of the model's {self.classes} classes is "
                "left for a mistake. List only the classes that mean an abstention. To ask "
                "whether one class can be reached, use targets."
            )

    def _before_squash(self, x: Tensor) -> Tensor:
        with FinalSquash() as watch:
            scores = self.scores(x)
        found = watch.behind(scores)
        return found.before if found else scores

    def _output(self, x: Tensor, layout: torch.memory_format) -> Any:
        # The type first, since the model's device may lack float64. The copy protects the attack
        # from models that change their input in place.
        given = x.to(self.dtype or x.dtype).to(self.device, copy=True, memory_format=layout)
        clean_type = (x if self.padding is None else self.padding).dtype
        positional, named = arguments_for(given, self.extras, clean_type)
        try:
            return self.model(given, *positional, **named)
        except RuntimeError as error:
            if layout == torch.preserve_format or too_large(error):
                raise
        # A branch that the layout's trial did not take may need the usual one.
        return self._output(x, torch.preserve_format)


def two_sided(scores: Tensor) -> Tensor:
    """A single logit z stands for the two logits (0, z)."""
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores
