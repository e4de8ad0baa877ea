"""A look at the model on a few inputs, before any long work."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.models.classifier import Classifier, Traits
from jostle.models.gradients import Backprop, trial_read
from jostle.models.memory import Attempt, too_large
from jostle.models.squash import FinalSquash
from jostle.models.state import FoundState
from jostle.models.tf32 import TF32_ERROR, tf32_on
from jostle.parts.logits import widen
from jostle.streams import Streams

_DRAWS = 3
_LEAST_TOLERANCE = 1e-4  # above the jitter of GPU kernels that add in any order
_BISECTIONS, _BOUNDARY_DRAWS = 8, 8
_WILD = 100.0  # times the inputs' size


def find_batch_sizes(
    classifier: Classifier,
    x: Tensor,
    batch_size: int | None,
    ways: Sequence[Traits],
    found: FoundState,
) -> Traits:
    """The first calls of the model, which tell in which of the `ways` it has to be called."""
    first_error: Exception | None = None
    for way in ways:
        trial, taken = replace(classifier, dtype=way.input_type, traits=way), list[int]()
        for rows in dict.fromkeys([min(2, batch_size or 2), 1, 2, batch_size or 2]):
            if taken and rows > 1:
                break
            try:
                with nullcontext() if taken else found.adopting_all_called():
                    scores = trial.scores(x[torch.arange(rows) % len(x)])
                taken.append(rows)
            except Exception as error:  # the user's code may fail in any way
                first_error = first_error or _explained(error, x, rows, classifier.device)
        if taken:
            most = 1 if taken == [1] else batch_size and max(batch_size, *taken)
            # A function may take its inputs to a GPU itself.
            tf32 = tf32_on(classifier.device) or tf32_on(scores.device)
            traits = replace(trial.traits, stateful=found.reset(), tf32=tf32)
            return replace(traits, least_rows=min(taken), most_rows=most)
    assert first_error is not None
    raise first_error


def inspect_model(classifier: Classifier, x: Tensor, found: FoundState) -> Traits:
    x = x[: classifier.fitting(len(x))]
    try:
        for inspect in (_head, _outputs, _gradient, _hidden_noise):
            traits = replace(classifier.traits, **inspect(classifier, x))
            classifier = replace(classifier, traits=traits)
    except Exception as error:
        if len(x) == 1 or not too_large(error):
            raise _explained(error, x, len(x), classifier.device)  # noqa: B904
    else:
        stateful = traits.stateful or found.reset()
        return replace(traits, was_training=found.was_training, stateful=stateful)
    # Only here is the error gone, and with it the failed pass's memory.
    return inspect_model(classifier, x[: len(x) // 2], found)


def _explained(error: Exception, x: Tensor, rows: int, device: torch.device) -> InputError:
    if isinstance(error, InputError):
        return error
    cure = (
        "It ran out of memory. Free the device, or use a larger one, smaller inputs or the CPU."
        if too_large(error)
        else "Check the inputs' size, channel order, type and device. If the model takes batches "
        "of one size only, give that as the batch size."
    )
    explained = InputError(
        f"The model failed on {x.dtype} inputs of shape {(rows, *x.shape[1:])} on {device}: "
        f"{error!r}\n{cure}"
    )
    explained.__cause__ = error
    return explained


def _head(classifier: Classifier, x: Tensor) -> dict[str, Any]:
    if classifier.traits.any_outputs:
        return {}
    with FinalSquash() as watch:
        scores = classifier.scores(classifier.padded(x))
    squash = watch.behind(scores)
    if scores.shape[1] > 1:
        return {"classes": scores.shape[1], "squash": squash and squash.name}
    if squash and squash.is_probability:
        return {"classes": 2, "binary_head": "probability", "squash": squash.name}
    # A single logit is compared with 0, a threshold that a shift after a squash would move.
    bounded = _in_unit_range(scores) and _stays_in_unit_range(classifier, classifier.padded(x))
    return {"classes": 2, "binary_head": "probability" if bounded else "logit"}


def _stays_in_unit_range(classifier: Classifier, x: Tensor) -> bool:
    """On inputs far outside the data, a logit leaves [0, 1] and a probability does not."""
    noise = Streams.of(0, torch.arange(len(x), device=x.device)).normal(x[0].numel())
    wild = _WILD * x.abs().max().clamp_min(1) * noise.view(x.shape).to(x)
    try:
        return all(_in_unit_range(classifier.scores(sign * wild).nan_to_num(0)) for sign in (1, -1))
    except Exception:  # the model refuses such inputs
        return True


def _in_unit_range(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _outputs(classifier: Classifier, x: Tensor) -> dict[str, Any]:
    draws = torch.stack([_flat(classifier, x) for _ in range(_DRAWS)])
    ulps, scores = 4 * torch.finfo(draws.dtype).eps, widen(draws[0])
    tolerance, noise = max(_LEAST_TOLERANCE, ulps), _change(scores, widen(draws[1:]))
    dependent, output = False, "logits"
    with Attempt():  # the model may refuse the made-up inputs of this trial
        dependent = noise <= tolerance and _batch_effect(classifier, x, scores) > tolerance
    of_classes = not classifier.traits.any_outputs
    if of_classes and (scores >= 0).all() and ((scores.sum(1) - 1).abs() < tolerance).all():
        output = "probabilities"
    elif of_classes and (scores.logsumexp(1).abs() < tolerance).all():
        output = "log-probabilities"
    rounding = TF32_ERROR if classifier.traits.tf32 and draws.dtype != torch.float64 else 0.0
    return {
        "output": output,
        "resolution": max(ulps, rounding, min(noise, 1.0) / 2),
        "random": noise > tolerance,
        "batch_dependent": dependent,
        # Batch statistics are undefined for a single input.
        "least_rows": max(classifier.traits.least_rows, 2 if dependent else 1),
    }


def _flat(classifier: Classifier, x: Tensor) -> Tensor:
    return classifier(x).reshape(len(x), -1)


def _change(reference: Tensor, others: Tensor) -> float:
    """The largest difference, relative to the top logit's size. Masked classes do not count."""
    # On the host, since a GPU has no deterministic median along an axis.
    top = reference.topk(min(2, reference.shape[1])).values.cpu()
    size = top.abs().median(0).values.max().clamp_min(1e-30)
    return float(((others - reference).abs().nan_to_num(0) / size).max())


def _batch_effect(classifier: Classifier, x: Tensor, scores: Tensor) -> float:
    """Change the rest of the batch but not its size, on which the choice of kernels depends."""
    if not (half := len(x) // 2):
        return 0.0
    strangers = x.amin() + (x.amax() - x[half:]).flip(-1) / 2
    mixed = widen(_flat(classifier, torch.cat([x[:half], strangers])))[:half]
    # Dynamic quantisation follows the batch's extremes, which copies of one input lack.
    alone = widen(_flat(classifier, x[-1:].expand_as(x).contiguous()))[-1:]
    return _change(torch.cat([scores[:half], scores[-1:]]), torch.cat([mixed, alone]))


def _gradient(classifier: Classifier, x: Tensor) -> dict[str, Any]:
    try:
        reading = trial_read(Backprop(classifier, classifier.logits), x)
    except RuntimeError as error:  # through NumPy, or an operation without a derivative
        if too_large(error):
            raise
        return {"gradient": "missing", "backward_error": str(error).partition("\n")[0]}
    if not reading.reached_input:
        return {"gradient": "missing"}
    if classifier.refusals.reentrant:
        return {"gradient": "reentrant"}
    if not reading.gradient.isfinite().all():
        return {"gradient": "nan"}
    return {"gradient": "own" if reading.gradient.any() else "zero"}


def _hidden_noise(classifier: Classifier, x: Tensor) -> dict[str, Any]:
    """A label or a vote hides a model's noise, except at the boundary between two classes."""
    traits = classifier.traits
    has_gradient = traits.gradient not in ("zero", "missing")
    if traits.random or traits.any_outputs or has_gradient or not x.isfinite().all():
        return {}
    labels, shape = classifier(x).argmax(1), (-1, *[1] * (x.ndim - 1))
    differs = (labels != labels.roll(1)).view(shape)
    near, far = x, x.roll(1, 0).where(differs, x.amin() + x.amax() - x)
    with Attempt():  # the model may refuse inputs that lie between its samples
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            same = (classifier(middle).argmax(1) == labels).view(shape)
            near, far = middle.where(same, near), far.where(same, middle)
        draws = widen(torch.stack([classifier(near) for _ in range(_BOUNDARY_DRAWS)]))
        if (noise := _change(draws[0], draws[1:])) > max(_LEAST_TOLERANCE, traits.resolution):
            return {"random": True, "resolution": min(noise, 1.0) / 2}
    return {}
