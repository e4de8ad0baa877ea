"""Name a model in the cache by what it does, since a defence can change while the weights stay."""

import logging
import math
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.models.classifier import Classifier
from jostle.models.gradients import Backprop, trial_read
from jostle.models.tf32 import without_tf32
from jostle.runs.fingerprints import fingerprint, model_identity
from jostle.runs.identity import same_model
from jostle.studies.cache import Cache, Tensors

SEEDS_APART = 1_000_003
"""Between the seeds of one piece of the samples and the next."""

_PROBE_VALUES = 4_000_000
_FEWEST_PROBES, _MOST_PROBES, _KEPT_GRADIENTS = 16, 256, 8
_GRADIENT_TOLERANCE = 0.02  # rounding can flip a ReLU, so it is wider than that of the logits

_log = logging.getLogger("jostle")


def behaviour(classifier: Classifier, data: Samples, batch_size: int) -> Tensors:
    """Take logits and gradients on the way from some samples to others, and to scrambled ones.

    Unlike clean inputs, such points lie between grey levels and near decision boundaries, where
    input rounding, detectors and reject thresholds act.
    """
    features, generator = math.prod(data.shape[1:]), torch.Generator().manual_seed(0)
    size = max(_FEWEST_PROBES, min(_MOST_PROBES, _PROBE_VALUES // features))
    starts, ends = (
        data.inputs(index).cpu().flatten(1)
        for index in torch.randint(len(data), (2, size), generator=generator)
    )
    ends[::2] = ends[::2, torch.randperm(features, generator=generator)]
    points = starts.lerp(ends, torch.rand(size, 1, generator=generator).to(starts))
    batches = points.view(size, *data.shape[1:]).to(classifier.attack_device).split(batch_size)
    with without_tf32():
        readings = [trial_read(Backprop(classifier, classifier), x) for x in batches]
    gradients = torch.cat([reading.gradient for reading in readings])[:_KEPT_GRADIENTS]
    found = {"logits": torch.cat([reading.logits for reading in readings]), "gradients": gradients}
    return {name: values.cpu().nan_to_num(0, 0, 0) for name, values in found.items()}


def identify(
    cache: Cache,
    classifier: Classifier,
    data: Samples,
    data_key: object,
    observed: Tensors,
    pieces: Sequence[Tensor],
) -> list[object]:
    """Give the key under which this model's measurements on `data` are kept.

    `observed` holds the model's `behaviour`, and in "right" its verdict on each clean sample.
    The cache keeps that record for each model that it has met with these weights.
    """
    first = data.inputs(torch.arange(1))
    model = model_identity(classifier, first)
    weights = [model["weights"], str(classifier.dtype)]
    for variant in count():
        record = cache.remember(["behaviour", weights, data_key, variant], lambda: observed)
        if _alike(record, observed):
            break

    # Earlier releases numbered the variants, and stored only one output and the clean verdicts.
    # That is weaker evidence, so only the first model that this release meets may claim one.
    for number in count() if variant == 0 else ():
        stored = cache.read(["model", [*weights, first.flatten()[:256].tolist()], number])
        if stored is None:
            break
        key = [[*weights, number], data_key]
        clean = ([key, None, None, n * SEEDS_APART, p.tolist()] for n, p in enumerate(pieces))
        verdicts = [entry["right"] for entry in map(cache.read, clean) if entry]
        same_output = same_model(model | {"outputs": stored["outputs"].tolist()}, model)
        if same_output and verdicts and torch.cat(verdicts).equal(observed["right"]):
            _log.warning(
                "jostle: Reusing measurements of an earlier release, which can be checked only "
                "against clean predictions. If the defence has changed, choose a new --out."
            )
            return key
    return [[*weights, fingerprint(record[name] for name in sorted(record))], data_key]


def _alike(old: Tensors, new: Tensors) -> bool:
    """Allow for the rounding of another device or batch size, and no more."""
    if old["logits"].shape != new["logits"].shape or not old["right"].equal(new["right"]):
        return False
    tolerance = max(1e-4, 8 * torch.finfo(old["logits"].dtype).eps)
    before, after = old["logits"].double(), new["logits"].double()
    turn = (new["gradients"].double() - old["gradients"]).norm()
    return bool(turn <= _GRADIENT_TOLERANCE * old["gradients"].double().norm()) and after.allclose(
        before, tolerance, tolerance * float(before.abs().median())
    )
