"""Open a user's differentiable stand-in for a model."""

from contextlib import ExitStack
from typing import Any

from jostle.data.samples import Samples
from jostle.models.classifier import Classifier, Model
from jostle.models.opening import open_model


def open_surrogate(model: Model, data: Samples, stack: ExitStack, **options: Any) -> Classifier:
    """It keeps its mode, since some models have a gradient in training mode only.

    Where that mode only brings noise, as dropout does, evaluation mode is used.
    """
    with open_model(model, data, **options) as trial:
        in_eval = trial.traits
    keep_mode = in_eval.was_training
    if keep_mode and in_eval.gradient not in ("missing", "zero"):
        with open_model(model, data, keep_mode=True, **options) as trial:
            keep_mode = not (trial.traits.random or trial.traits.batch_dependent)
    return stack.enter_context(open_model(model, data, keep_mode=keep_mode, **options))
