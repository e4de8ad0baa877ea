"""Faster ways for the search to run a model. The verifier takes none of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from jostle.models.classifier import Classifier, Model
from jostle.models.compiled import Compiled
from jostle.models.outputs import scores_in
from jostle.models.reader import Reader, Reading
from jostle.parts.logits import widen

_LOGIT_TOLERANCE = 0.02  # of their range
_LEAST_COSINE = 0.95


@dataclass
class Shortcuts:
    """Those in use, those still to be tried, and for each that was given up, the reason."""

    channels_last: bool = False
    half: bool = False
    compiled: Compiled | None = None
    wanted: list[str] = field(default_factory=list)
    given_up: dict[str, str] = field(default_factory=dict)

    def names(self) -> list[str]:
        in_use = {"channels-last": self.channels_last, "compile": self.compiled, "half": self.half}
        return [name for name, used in in_use.items() if used]

    def give_up(self, name: str, reason: str) -> None:
        self.given_up[name] = reason
        if name == "half":
            self.half = False
        else:
            self.compiled = None

    def laid_out(self, classifier: Classifier) -> Classifier:
        return classifier.with_layout(torch.channels_last) if self.channels_last else classifier

    def hastened(self, plain: Reader, classifier: Classifier, half: bool, most: int) -> Reader:
        """`plain` with faster gradients, for batches of up to `most`. Other reads stay exact."""
        model = _InHalf(classifier.model) if half else classifier.model
        classifier = self.laid_out(classifier)

        def soft_forward(x: Tensor, steepness: Tensor | None) -> Tensor:
            def run(x: Tensor) -> Any:
                if self.compiled is not None:
                    try:
                        return self.compiled(model, x, plain.swings, steepness, most)
                    except torch.OutOfMemoryError:
                        raise
                    except Exception as error:  # a fault of the model's own recurs below
                        self.give_up("compile", _first_line(error))
                with plain.relus(steepness):
                    return model(x)

            return classifier.through(run)(x)

        return replace(plain, soft_forward=soft_forward)


def suits_channels_last(classifier: Classifier, x: Tensor) -> bool:
    """Convolutions on a CPU are faster so. Some models fail on that layout, or misread it."""
    parts = (part for module in classifier.modules for part in module.modules())
    if not (x.is_cpu and x.ndim == 4 and any(isinstance(part, nn.Conv2d) for part in parts)):
        return False
    pair = x[[0, -1]]  # a single row has every layout at once
    ways = (classifier, classifier.with_layout(torch.channels_last))
    return not fault_of(*(partial(trial_read, Reader(way, way.passes), pair) for way in ways))


def trial_read(reader: Reader, x: Tensor, steepness: Tensor | None = None) -> Reading:
    return reader.read(x, lambda logits: widen(logits)[:, 1] - widen(logits)[:, 0], steepness)


def fault_of(plainly: Callable[[], Reading], otherwise: Callable[[], Reading]) -> str | None:
    """What is wrong with another way to read a model, if anything."""
    try:
        expected, found = plainly(), otherwise()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # the user's code or the compiler may fail in any way
        return _first_line(error)
    if found.logits.isnan().any() or not found.gradient.isfinite().all():
        return "it overflows"
    logits = widen(expected.logits)
    if (widen(found.logits) - logits).abs().max() > _LOGIT_TOLERANCE * (
        logits.max() - logits.min()
    ):
        return "it changes the logits"
    first, second = (reading.gradient.flatten().double() for reading in (expected, found))
    if first.dot(second) > _LEAST_COSINE * first.norm() * second.norm():
        return None
    return "it changes the gradients"


def _first_line(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


@dataclass(frozen=True)
class _InHalf:
    model: Model

    def __call__(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.float16):
            scores = scores_in(self.model(x), len(x))
        # An overflow anywhere in a row makes all of it NaN, and its gradient too.
        return scores * (1 + (scores - scores).detach().sum(1, keepdim=True))
