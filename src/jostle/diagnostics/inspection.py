"""A look at the model on a few inputs, before any long work."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.models.classifier import Classifier
from jostle.models.intercept import StraightThroughRounding
from jostle.parts.logits import widen

SAMPLES = 8
_REPEATS = 3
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
    backward_error: str | None


def inspect_model(classifier: Classifier, x: Tensor) -> Traits:
    with torch.no_grad():
        first = classifier(x)
        ulps = 4 * torch.finfo(first.dtype).eps
        draws = widen(torch.stack([first, *(classifier(x) for _ in range(_REPEATS - 1))]))
        tolerance = max(_LEAST_TOLERANCE, ulps)
        scores, noise = draws[0], _change(draws[0], draws[1:])
        batch_dependent = noise <= tolerance and _company_effect(classifier, x, scores) > tolerance
    slack = max(_SUM_TOLERANCE, ulps)
    differentiable, rounds, error = _own_gradient(classifier, x)
    return Traits(
        resolution=max(ulps, min(noise, 1.0) / 10),
        random=noise > tolerance,
        batch_dependent=batch_dependent,
        probabilities=bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < slack).all()),
        log_probabilities=bool((scores.logsumexp(1).abs() < slack).all()),
        differentiable=differentiable,
        rounds=rounds,
        backward_error=error,
    )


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


def _own_gradient(classifier: Classifier, x: Tensor) -> tuple[bool, bool, str | None]:
    """Whether a gradient reaches the input, whether the model rounds, and what error it raised."""
    x = x.detach().requires_grad_()
    try:
        with torch.enable_grad():
            with StraightThroughRounding() as rounding:
                total = classifier(x).sum()
            if not total.requires_grad:
                return False, False, None
            (gradient,) = torch.autograd.grad(total, x, allow_unused=True)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # through NumPy, or an operation without a derivative
        return False, False, str(error).partition("\n")[0]
    classifier.passes.backward += len(x)
    return gradient is not None, rounding.found, None
