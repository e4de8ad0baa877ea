"""The one way in to a user's model, for evaluations, attacks, training and transfer alike."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from jostle.data.samples import Samples
from jostle.devices import host_by_default, with_float64
from jostle.errors import InputError
from jostle.models.classifier import Classifier, Model, Passes, Traits
from jostle.models.context import (
    callers_autocast,
    differentiable,
    isolated,
    seed_model_noise,
    switch_off_cudnn,
    usable_device,
)
from jostle.models.extras import passing
from jostle.models.inspection import find_batch_sizes, inspect_model
from jostle.models.refusals import Refusals
from jostle.models.state import FoundState
from jostle.models.tf32 import without_tf32
from jostle.threat import MISCLASSIFICATION, Goal
from jostle.threat.criterion_goal import CriterionGoal

_INSPECTED = 8  # inputs


@contextmanager
def open_model(
    model: Model,
    data: Samples,
    *,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    keep_mode: bool = False,
    keep_autocast: bool = False,
    passes: Passes | None = None,
    known: Traits | None = None,
    one_size: bool = False,
    goal: Goal = MISCLASSIFICATION,
) -> Iterator[Classifier]:
    """Inspect `model` on a few inputs, and hand it back at the end as it was found.

    Args:
        batch_size: No larger batch is sent.
        device: Where inputs go. By default to the model's weights, or else they stay.
        keep_mode: Do not switch to evaluation mode.
        keep_autocast: Run the model under the caller's autocast, even if it works without.
        known: What an earlier inspection of this model found, which spares another.
        one_size: Batches keep their size, as in training, so cuDNN may tune its kernels for it.
        goal: A criterion takes outputs of any shape, and is tried on them.
    """
    if not callable(model):
        raise InputError(
            f"The model must be an nn.Module or a function, not a {type(model).__name__}. "
            "Load a state dict into its architecture first, and wrap any other model's function "
            "in jostle.BlackBox."
        )
    with torch.inference_mode(False), host_by_default(), ExitStack() as stack:
        rows = min(_INSPECTED, len(data), batch_size or _INSPECTED)
        inspected = torch.arange(rows) * len(data) // rows
        x, weights = data.inputs(inspected), _weights(model)
        place = usable_device(device or (weights[0] if weights else x).device)
        x, autocast = x.detach().to(with_float64(place)), callers_autocast(place)
        stack.enter_context(isolated(place))
        if not one_size:  # it would tune each convolution anew for each size of batch
            switch_off_cudnn("benchmark", stack)
        seed_model_noise(place, seed)
        found = FoundState(to_eval=not keep_mode, copies=known is None or known.stateful)
        stack.callback(found.restore)
        if isinstance(model, nn.Module):
            found.adopt(model)
        extras, passes = data.extras(torch.arange(1)), passes or Passes()
        classifier = Classifier(
            model, place, passes=passes, padding=x, extras=extras, refusals=Refusals(found.freeze)
        )
        traits = known and replace(known, autocast=autocast)
        if traits is None:
            options = [autocast] if keep_autocast else list(dict.fromkeys([None, autocast]))
            types = _input_types(weights, x)
            usual = Traits(any_outputs=isinstance(goal, CriterionGoal))
            ways = [replace(usual, input_type=t, autocast=cast) for cast in options for t in types]
            traits = find_batch_sizes(classifier, x, batch_size, ways, found)
        stack.enter_context(differentiable(found.modules))
        around: list[Any] = [found.own_modes] if keep_mode and found.was_training else []
        classifier = replace(
            classifier, dtype=traits.input_type, traits=traits, modules=found.modules, around=around
        )
        # Every pass meets a model that changes itself in the state that it was given in.
        resetting = replace(classifier, around=[*around, lambda: nullcontext(found.reset())])
        if known is None:
            with without_tf32():  # which would blow a kernel's jitter up to a random model's noise
                traits = inspect_model(resetting if traits.stateful else classifier, x, found)
        elif known.gradient == "reentrant":  # spares each step of training a refused pass
            classifier.refusals.expect_reentrant()
        classifier = replace(resetting if traits.stateful else classifier, traits=traits)
        if isinstance(goal, CriterionGoal):
            with passing(data.extras(inspected)):
                scores = goal.check(classifier(x), data.labels, inspected)
            classifier = replace(classifier, traits=replace(traits, classes=scores))
        yield classifier


def open_surrogate(model: Model, data: Samples, stack: ExitStack, **options: Any) -> Classifier:
    """Open a stand-in for a model. It keeps its mode, since some have a gradient only in training.

    Where that mode only brings noise, as dropout does, evaluation mode is used.
    """
    with open_model(model, data, **options) as trial:
        in_eval = trial.traits
    keep_mode = in_eval.was_training
    if keep_mode and in_eval.gradient not in ("missing", "zero"):
        with open_model(model, data, keep_mode=True, **options) as trial:
            keep_mode = not (trial.traits.random or trial.traits.batch_dependent)
    return stack.enter_context(open_model(model, data, keep_mode=keep_mode, **options))


def _weights(model: Model) -> list[Tensor]:
    """The weights, with matrices first. Scalars are left out: they may have any type and place."""
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    weights = (t for t in tensors if t.is_floating_point() and not nn.parameter.is_lazy(t))
    return sorted((w for w in weights if w.numel() > 1), key=lambda w: w.ndim < 2)


def _input_types(weights: list[Tensor], x: Tensor) -> list[torch.dtype | None]:
    """The types to try for the inputs, since nothing tells which of the weights meets them."""
    if not weights:
        return [None]
    # The inputs' own type loses nothing, so it comes first if any weight has it.
    types = sorted((weight.dtype for weight in weights), key=lambda kind: kind != x.dtype)
    return list(dict.fromkeys([*types, x.dtype]))
