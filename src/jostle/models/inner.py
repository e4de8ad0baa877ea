"""Find an ordinary network inside a model that defends itself at test time, or hides its scores."""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from jostle.models.classifier import Classifier, Model, two_sided
from jostle.models.gradients import Backprop, trial_read
from jostle.models.memory import Attempt
from jostle.models.outputs import scores_in
from jostle.models.state import in_training
from jostle.parts.logits import widen
from jostle.rows import map_leaves, take

_MOST_TRIED = 8
_STEP, _LEAST_RISE = 0.05, 0.1  # of the inputs' spread, and of what the gradient promises
_ROUNDING = 1e-3  # of the logits' spread


class _Reached(BaseException):
    """Ends a call of the model, whatever errors its code catches."""


class _Recording(TorchFunctionMode):
    """Keeps the gradient through a model's own `no_grad` and `inference_mode`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.inference_mode(False), torch.enable_grad():
            return func(*args, **(kwargs or {}))


class InnerNetwork(nn.Module):
    """Runs `model` until it calls `entry`, and gives that call's arguments to `network` alone.

    Resizing and normalisation before the network are thus kept, and all that follows is left out.

    Args:
        straight_through: Take the steps before the network for the identity in the backward pass.
        interleaved: If the model stacks several views of each input, those of one are adjacent.
    """

    def __init__(
        self,
        model: Model,
        network: nn.Module,
        entry: nn.Module,
        classes: int,
        straight_through: bool,
        interleaved: bool,
    ) -> None:
        super().__init__()
        self.model, self.network, self.training = model, network, in_training(model)
        self._entry, self._classes = [entry], classes  # in a list, so as not to be a submodule
        self._straight_through, self._interleaved = straight_through, interleaved

    def forward(self, x: Tensor, *further: Any, **named: Any) -> Tensor:
        arguments = self._arguments(x, *further, **named)
        key, given = next((k, v) for k, v in arguments.items() if isinstance(v, Tensor))
        if len(given) < len(x):  # the model works through its batch in parts
            parts = (slice(at, at + len(given)) for at in range(0, len(x), len(given)))
            calls = (take(((x, *further), named), part) for part in parts)
            return torch.cat([self.forward(*inputs, **keywords) for inputs, keywords in calls])
        rows = slice(None, None, len(given) // len(x)) if self._interleaved else slice(len(x))
        arguments = map_leaves(
            lambda t: t[rows] if t.shape[:1] == given.shape[:1] else t, arguments
        )
        if self._straight_through:
            given = arguments[key].detach()
            arguments[key] = given + (x - x.detach()).reshape(given.shape).to(given)
        positional = [arguments.pop(k) for k in list(arguments) if isinstance(k, int)]
        scores = scores_in(self.network(*positional, **arguments), len(x))
        return _for_all_classes(scores, self._classes)

    def _arguments(self, x: Tensor, *further: Any, **named: Any) -> dict[Any, Any]:
        """What the model passes to `entry`, by position or by keyword."""

        def stop(_: nn.Module, positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            raise _Reached(dict(enumerate(positional)) | keywords)

        linked = x.requires_grad and not self._straight_through
        # Through the base class, since a scripted module refuses hooks that do work on it.
        hook = nn.Module.register_forward_pre_hook(self._entry[0], stop, with_kwargs=True)
        try:
            with hook, _Recording() if linked else nullcontext():
                self.model(x if linked else x.detach(), *further, **named)
        except _Reached as reached:
            return reached.args[0]
        return {0: x}  # a branch that leaves the network out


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
        for ways in product((False, True), repeat=2):
            inner = InnerNetwork(classifier.model, network, entry, classifier.classes, *ways)
            alone = replace(
                classifier, model=inner, traits=replace(classifier.traits, gradient="own")
            )
            with Attempt():
                if _is_a_guide(Backprop(alone, alone.scores), x, known, may_be_flat=ways[0]):
                    return inner
    return None


def _is_a_guide(network: Backprop, x: Tensor, known: list[Tensor], may_be_flat: bool) -> bool:
    """Whether it predicts as the model does, and a step along its gradient does what that says."""
    here = trial_read(network, x)
    scores, slope = widen(here.logits).to(known[0]), here.gradient.nan_to_num(0)
    if (scores.argmax(1) == known[0].argmax(1)).float().mean() < 0.5 or not _are_new(scores, known):
        return False
    if not slope.any():  # smoothing may still find a slope
        return may_be_flat and here.reached_input
    step = _STEP * x.std() * slope.sign()
    rise = (trial_read(network, x + step).value - here.value).sum()
    return bool(rise > _LEAST_RISE * (step * slope).sum())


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
        elif not isinstance(module, nn.ModuleList | nn.ModuleDict):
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
