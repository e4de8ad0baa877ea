"""AutoAttack's signs that its figure may be too high, and refusals on RobustBench's behalf."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from jostle.compat.log import Log
from jostle.errors import InputError
from jostle.models.classifier import Classifier
from jostle.models.notices import about_state, why_no_gradient

_SQUARE_GAIN = 0.002
_STRONGER = "version='jostle' adapts its search to such a model."


def check_model(classifier: Classifier, x: Tensor, version: str, log: Log) -> None:
    """Warn of a kind of model that the ensemble is not made for."""
    traits, random = classifier.traits, classifier.traits.random
    if traits.was_training:
        log.doubt(
            "training-mode",
            "The model is in training mode, and as in the original it is attacked that way. "
            "Unless that is meant, call model.eval() first.",
        )
    else:  # training mode explains both
        for notice in about_state(traits):
            log.warn(notice.code, notice.message, notice.unreliable)
    if random and version != "rand":
        log.doubt("random-model", "The model's outputs are random. Use version='rand'.")
    if random:
        log.warn(
            "single-draw",
            "As in the original, a sample counts as broken if one draw of the random model is "
            "wrong, so the figure varies from run to run.",
        )
    if traits.output == "probabilities":
        log.doubt(
            "probabilities",
            "The model returns probabilities, whose gradients vanish. Return the logits instead.",
        )
    if traits.gradient == "missing":
        log.doubt(
            "zero-gradients", f"{why_no_gradient(traits)} Only Square works on it. {_STRONGER}"
        )
    with torch.enable_grad(), _GradientWatch() as watch:
        classifier(x)
    if watch.seen:
        log.doubt(
            "dynamic-model",
            "The model computes gradients during inference, so it may be a dynamic defence. "
            "AutoAttack is not enough for those: add an adaptive attack.",
        )


def check_gradients(name: str, flat: int, log: Log) -> None:
    """Warn if `flat` samples survived the attack `name` after it read a zero gradient."""
    if flat and name in ("apgd-dlr", "apgd-t"):
        log.doubt(
            "zero-gradients",
            f"{name} read a zero gradient on {flat} samples that it did not break, so gradient "
            f"attacks may be unreliable here. {_STRONGER}",
        )


def check_square(clean: float, after: Mapping[str, float], log: Log) -> None:
    """Warn if Square lowered the accuracy that was left `after` the other attacks."""
    others = [accuracy for name, accuracy in after.items() if name != "square"]
    gain = min([clean, *others]) - after.get("square", 1)
    if others and gain > _SQUARE_GAIN:
        log.doubt(
            "square-gain",
            f"Square, which uses no gradients, lowered the robust accuracy by {gain:.2%} more, so "
            f"the gradients may mislead. Give it more queries and restarts. {_STRONGER}",
        )


def check_benchmark(departures: Sequence[str], with_state: bool) -> None:
    """Refuse, before the attack, what RobustBench's `benchmark` would get wrong after it."""
    # It does not tell its adversary what it will do next, so look at its frame.
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "robustbench.eval":
        frame = frame.f_back
    if frame is None:
        return
    reader = frame.f_globals.get("EvaluationState")
    if with_state and reader and reader.__module__.partition(".")[0] != "jostle":
        raise InputError(
            "RobustBench would read aa_state_path as the original's JSON after the attack, and "
            "fail. Call jostle.compat.replace_autoattack() first, which replaces that reader too."
        )
    if departures and frame.f_locals.get("to_disk"):
        raise InputError(
            "With to_disk, RobustBench records the figure as that of standard AutoAttack, but "
            f"here {'; '.join(departures)}. Undo that, or leave out to_disk."
        )


class _GradientWatch(TorchFunctionMode):
    """Notices a backward pass, without displacing debuggers as `sys.settrace` would."""

    seen = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        self.seen |= func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
        return func(*args, **(kwargs or {}))
