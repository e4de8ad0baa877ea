"""A look at the model on a few inputs, before any long work."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.models.classifier import Classifier
from jostle.models.intercept import StraightThroughRounding
from jostle.models.surrogate import Entries, View, reader_for
from jostle.parts.logits import widen

SAMPLES = 8
_REPEATS = 3
_MOST_ENTRIES = 8
_LEAST_TOLERANCE = 1e-4  # above the jitter of GPU kernels that add in any order
_SUM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Traits:
    resolution: float
    """The relative error of the logits, from their type or from noise."""
    random: bool
    batch_dependent: bool
    probabilities: bool
    log_probabilities: bool
    differentiable: bool
    rounds: bool


def inspect_model(classifier: Classifier, x: Tensor) -> Traits:
    with torch.no_grad():
        first = classifier(x)
        ulps = 4 * torch.finfo(first.dtype).eps
        draws = widen(torch.stack([first, *(classifier(x) for _ in range(_REPEATS - 1))]))
        tolerance = max(_LEAST_TOLERANCE, ulps)
        scores, noise = draws[0], _change(draws[0], draws[1:])
        batch_dependent = noise <= tolerance and _company_effect(classifier, x, scores) > tolerance
    slack = max(_SUM_TOLERANCE, ulps)
    differentiable, rounds = _own_gradient(classifier, x)
    return Traits(
        resolution=max(ulps, min(noise, 1.0) / 10),
        random=noise > tolerance,
        batch_dependent=batch_dependent,
        probabilities=bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < slack).all()),
        log_probabilities=bool((scores.logsumexp(1).abs() < slack).all()),
        differentiable=differentiable,
        rounds=rounds,
    )


def working_skips(classifier: Classifier, view: View, x: Tensor) -> list[View]:
    """Views whose backward pass leaves out some of the model's first steps, fewest first."""
    entries = Entries(x)
    with torch.no_grad(), entries.watching():
        classifier(x)
    count = min(len(entries.seen), _MOST_ENTRIES)
    views = [replace(view, backward="skip", entry=entry) for entry in range(count)]
    return [view for view in views if _gives_gradient(classifier, view, x)]


def _change(reference: Tensor, others: Tensor) -> float:
    """The largest difference, relative to the top logit's size. Masked classes do not count."""
    size = reference.topk(2).values.abs().median(0).values.max().clamp_min(1e-30)
    return float(((others - reference).abs().nan_to_num(0) / size).max())


def _company_effect(classifier: Classifier, x: Tensor, scores: Tensor) -> float:
    """Change half of the batch but not its size, on which the choice of kernels depends."""
    half = len(x) // 2
    if not half:
        return 0.0
    strangers = x.amin() + (x.amax() - x[half:]).flip(-1) / 2
    return _change(scores[:half], widen(classifier(torch.cat([x[:half], strangers])))[:half])


def _own_gradient(classifier: Classifier, x: Tensor) -> tuple[bool, bool]:
    """Whether a gradient reaches the input, and whether the model rounds on the way."""
    x = x.detach().requires_grad_()
    try:
        with torch.enable_grad():
            with StraightThroughRounding() as rounding:
                total = classifier(x).sum()
            torch.autograd.grad(total, x)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # detached, or through NumPy, or an operation without a derivative
        return False, False
    classifier.passes.backward += len(x)
    return True, rounding.found


def _gives_gradient(classifier: Classifier, view: View, x: Tensor) -> bool:
    try:
        reading = reader_for(classifier, view).read(x, lambda logits: logits[:, 0])
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        return False
    return bool(reading.gradient.nan_to_num(0).any())
