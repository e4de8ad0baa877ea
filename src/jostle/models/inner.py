"""Find an ordinary network inside a model that defends itself at test time, or hides its scores."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from jostle.models.classifier import Classifier, Model, two_sided
from jostle.models.gradients import Backprop, trial_read
from jostle.models.memory import Attempt
from jostle.models.outputs import scores_in
from jostle.models.state import in_training
from jostle.parts.logits import widen

_MOST_TRIED = 8
_ROUNDING = 1e-3  # of the logits' spread


class _Reached(BaseException):
    """Ends a call of the model, whatever errors its code catches."""


class InnerNetwork(nn.Module):
    """Runs `model` until it calls `entry`, and gives that call's arguments to `network` alone.

    Resizing and normalisation before the network are thus kept, and all that follows is left out.
    """

    def __init__(self, model: Model, network: nn.Module, entry: nn.Module, classes: int) -> None:
        super().__init__()
        self.model, self.network, self._entry, self._classes = model, network, [entry], classes
        self.training = in_training(model)
        self.linked = True
        """Whether the model's own gradient leads from the network back to the input."""

    def forward(self, x: Tensor, *positional: Any, **named: Any) -> Tensor:
        first, *rest = self.arguments(x if self.linked else x.detach(), *positional, **named)
        if len(first) != len(x):  # the model has stacked several views of each input
            first, rest = x.reshape(-1, *first.shape[1:]).to(first), []
        elif not self.linked:
            first = first.detach() + (x - x.detach()).reshape(first.shape).to(first)
        return _for_all_classes(scores_in(self.network(first, *rest), len(x)), self._classes)

    def arguments(self, *positional: Any, **named: Any) -> tuple[Any, ...]:
        def stop(module: nn.Module, arguments: tuple[Any, ...]) -> None:
            if module is self._entry[0]:
                raise _Reached(*arguments)

        try:
            with register_module_forward_pre_hook(stop):
                self.model(*positional, **named)
        except _Reached as reached:
            return reached.args
        return positional[:1]  # a branch that leaves the network out


def find_inner_network(classifier: Classifier, x: Tensor) -> InnerNetwork | None:
    """The outermost module that mostly predicts what the model does, but with other logits."""
    x = classifier.padded(x[: classifier.fitting(len(x))])
    outputs: dict[nn.Module, Tensor | None] = {}  # of each module's first call, in their order

    def enter(module: nn.Module, _: Any) -> None:
        outputs.setdefault(module)

    def leave(module: nn.Module, _: Any, output: Any) -> None:
        if outputs.get(module) is None:
            outputs[module] = _as_scores(output, classifier.classes)

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave):
        logits = widen(classifier.logits(x))
    known = [logits, widen(classifier(x))] if classifier.traits.saturates else [logits]
    for network, entry in islice(_candidates(classifier, outputs, known), _MOST_TRIED):
        inner = InnerNetwork(classifier.model, network, entry, classifier.classes)
        alone = replace(classifier, model=inner, traits=replace(classifier.traits, gradient="own"))
        with Attempt():
            inner.linked = _is_linked(alone, x)
            scores = widen(alone.scores(x)).to(logits)
            agreed = (scores.argmax(1) == logits.argmax(1)).float().mean()
            if agreed >= 0.5 and _are_new(scores, known):
                return inner
    return None


def _candidates(
    classifier: Classifier, outputs: dict[nn.Module, Tensor | None], known: list[Tensor]
) -> Iterator[tuple[nn.Module, nn.Module]]:
    """Each network, and the module that receives its input. A model may call only its parts."""
    roots = [*_referred_to(classifier.model), *classifier.modules]
    for module in dict.fromkeys(part for root in roots for part in root.modules()):
        if module in outputs:
            scores = outputs[module]
            if scores is not None and scores.numel() and _are_new(scores, known):
                yield module, module
        elif type(module).forward is not nn.Module.forward:
            parts = set(module.modules())
            yield from islice(((module, part) for part in outputs if part in parts), 1)


def _referred_to(model: Model) -> list[nn.Module]:
    if not inspect.isfunction(model):
        return []
    with suppress(ValueError):  # a name that is not bound yet
        names = inspect.getclosurevars(model)
        return [
            v for v in {**names.globals, **names.nonlocals}.values() if isinstance(v, nn.Module)
        ]
    return []


def _as_scores(output: Any, classes: int) -> Tensor:
    """Empty, unless the output has a column for each class, or for all but one that abstains."""
    output = getattr(output, "logits", output)
    if isinstance(output, Tensor) and output.ndim == 2 and 0 <= classes - output.shape[1] <= 1:
        return _for_all_classes(output.detach(), classes)
    return torch.empty(0)


def _for_all_classes(scores: Tensor, classes: int) -> Tensor:
    scores = two_sided(scores)
    lowest = scores.detach().amin(1, keepdim=True)
    return torch.cat([scores, lowest.expand(-1, classes - scores.shape[1])], 1)


def _are_new(scores: Tensor, known: list[Tensor]) -> bool:
    """Margins count as the same up to one positive factor, as behind a temperature."""

    def direction(logits: Tensor) -> Tensor:
        centred = logits - logits.mean(1, keepdim=True)
        return centred / centred.norm()

    return scores.shape != known[0].shape or not any(
        (direction(widen(scores.to(one))) - direction(one)).norm() < _ROUNDING for one in known
    )


def _is_linked(inner: Classifier, x: Tensor) -> bool:
    with Attempt():
        return bool(trial_read(Backprop(inner, inner.scores), x).gradient.nan_to_num(0).any())
    return False
