"""Faster ways for the search to run a model. The verifier takes none of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor, nn

from jostle.models.classifier import Classifier, Model
from jostle.models.compiled import Compiled
from jostle.models.outputs import scores_in
from jostle.models.reader import Objective, Reader, Reading
from jostle.parts.logits import widen

_LAYOUT_TOLERANCE = 1e-4  # rounding alone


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

        def read(x: Tensor, objective: Objective, steepness: Tensor | None) -> Reading:
            if self.compiled is not None:
                run = partial(
                    self.compiled, model, swings=plain.swings, steepness=steepness, most=most
                )
                try:
                    return Reader(classifier.through(run), plain.passes).read(x, objective)
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:  # a fault of the model's own recurs below
                    self.give_up("compile", _first_line(error))
            return replace(plain, forward=classifier.through(model)).read(x, objective, steepness)

        return replace(plain, faster_read=read)


def suits_channels_last(classifier: Classifier, x: Tensor) -> bool:
    """Convolutions on a CPU are faster so. Some models fail on that layout, or misread it."""
    parts = (part for module in classifier.modules for part in module.modules())
    if not (x.is_cpu and x.ndim == 4 and any(isinstance(part, nn.Conv2d) for part in parts)):
        return False
    pair = x[[0, -1]]  # a single row has every layout at once
    model = classifier.model  # not `with_layout`, whose retry would hide a failure
    ways = (
        classifier,
        classifier.through(lambda x: model(x.contiguous(memory_format=torch.channels_last))),
    )
    usual, last = (partial(trial_read, Reader(way, way.passes), pair) for way in ways)
    return not fault_of(usual, last, _LAYOUT_TOLERANCE)


def trial_read(reader: Reader, x: Tensor, steepness: Tensor | None = None) -> Reading:
    return reader.read(x, lambda logits: widen(logits)[:, 1] - widen(logits)[:, 0], steepness)


def fault_of(
    plainly: Callable[[], Reading], otherwise: Callable[[], Reading], tolerance: float
) -> str | None:
    """What is wrong with another way to read a model. `tolerance` is of the logits' range."""
    try:
        expected, found = plainly(), otherwise()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # the user's code or the compiler may fail in any way
        return _first_line(error)
    if found.logits.isnan().any() or not found.gradient.isfinite().all():
        return "it overflows"
    logits = widen(expected.logits)
    if (widen(found.logits) - logits).abs().max() > tolerance * (logits.max() - logits.min()):
        return "it changes the logits"
    first, second = (reading.gradient.flatten().double() for reading in (expected, found))
    if first.dot(second) > (1 - 2.5 * tolerance) * first.norm() * second.norm():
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
