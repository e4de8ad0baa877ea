"""Fingerprints, so that a run is only ever resumed or verified with what began it."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.execution.progress import Progress
from jostle.models.borrowing import isolated, seed_model_noise
from jostle.models.classifier import Classifier
from jostle.parts.logits import widen
from jostle.results.identity import nearly_equal
from jostle.threat import Threat

_READ_VALUES = 4_000_000
_WITNESSED_CLASSES = 16


def checked_inputs(data: Samples, threat: Threat, progress: Progress) -> Iterator[Tensor]:
    """Read all inputs once, refusing any that lie outside the box."""
    progress.begin("reading the data", len(data))
    rows = max(1, _READ_VALUES // torch.Size(data.shape[1:]).numel())
    for index in torch.arange(len(data)).split(rows):
        x = data.inputs(index)
        threat.check_inputs(x)
        progress.advance(len(index))
        yield x


def fingerprint(tensors: Iterable[Tensor]) -> str:
    """Of the values alone, so that it does not matter how they were cut into tensors."""
    digest = hashlib.sha256()
    for tensor in tensors:
        plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        digest.update(plain.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def data_identity(data: Samples, threat: Threat, progress: Progress) -> dict[str, Any]:
    inputs = fingerprint(checked_inputs(data, threat, progress))
    return {"shape": list(data.shape), "inputs": inputs, "labels": fingerprint([data.labels])}


def model_identity(classifier: Classifier, x: Tensor) -> dict[str, Any]:
    """The weights, and a few outputs, which also change when only the model's code does."""
    states = (value for module in classifier.modules for value in module.state_dict().values())
    logits, again, other = (_seeded(classifier, x, seed) for seed in (0, 0, 1))
    tolerance = max(5e-3, 8 * torch.finfo(logits.dtype).eps)  # devices round differently

    def steady(draw: Tensor) -> bool:
        return nearly_equal(_witness(logits), _witness(draw), tolerance / 10)

    noise = "unseeded" if not steady(again) else None if steady(other) else classifier.device.type
    return {
        "weights": fingerprint(value for value in states if isinstance(value, Tensor)),
        "outputs": _witness(logits),
        "tolerance": tolerance,
        "noise": noise,
    }


def _seeded(classifier: Classifier, x: Tensor, seed: int) -> Tensor:
    with isolated(classifier.device):
        seed_model_noise(classifier.device, seed)
        return classifier(x.to(classifier.device))


def _witness(logits: Tensor) -> list[float]:
    return widen(logits)[:, :_WITNESSED_CLASSES].nan_to_num(0).flatten().tolist()
