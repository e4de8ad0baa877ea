"""Fingerprints, so that a run is only ever resumed or verified with what began it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.errors import InputError
from jostle.models.classifier import Classifier
from jostle.models.context import isolated, seed_model_noise
from jostle.models.tf32 import without_tf32
from jostle.parts.logits import widen
from jostle.runs.identity import nearly_equal
from jostle.runs.progress import Progress
from jostle.threat import Threat

_READ_VALUES = 4_000_000
_WITNESSED_CLASSES = 16


def checked_inputs(data: Samples, threat: Threat, progress: Progress) -> Iterator[Tensor]:
    """Read all inputs once, refusing any that lie outside the box."""
    progress.begin("reading the data", len(data))
    for index in _batches(data):
        x = data.inputs(index)
        threat.of(index).check_inputs(x)
        progress.advance(len(index))
        yield x


def fingerprint(tensors: Iterable[Tensor]) -> str:
    """Of the values alone, so that it does not matter how they were cut into tensors."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(_bytes(tensor))
    return digest.hexdigest()


def data_identity(data: Samples, threat: Threat, progress: Progress) -> dict[str, Any]:
    inputs = fingerprint(checked_inputs(data, threat, progress))
    found = {"shape": list(data.shape), "inputs": inputs, "labels": fingerprint([data.labels])}
    if data.extra_names:
        columns = (_by_row(data.extras(index).values()) for index in _batches(data))
        found["further inputs"] = fingerprint(chain.from_iterable(columns))
    return found


def sample_keys(data: Samples, threat: Threat) -> Tensor:
    """A number for each sample, from its inputs, its label and its threat. Copies get their own."""
    keys, seen = [], Counter[bytes]()
    for index in _batches(data):
        own = [*threat.of(index).tables().values(), *data.extras(index).values()]
        tables = [data.inputs(index), data.labels[index], *own]
        rows = (table.expand(len(index), *table.shape[1:]) for table in tables)
        for sample in zip(*rows, strict=True):
            digest = hashlib.sha256(b"".join(map(_bytes, sample))).digest()
            keys.append(int.from_bytes(digest[:7]) + seen[digest])
            seen[digest] += 1
    return torch.tensor(keys)


def keys_if_unchanged(data: Samples, threat: Threat, identity: dict[str, Any]) -> Tensor | None:
    try:
        unchanged = data_identity(data, threat, Progress(visible=False)) == identity
    except (InputError, OSError):  # it has left the box, or its files are gone
        return None
    return sample_keys(data, threat) if unchanged else None


def threat_identity(tensors: dict[str, Tensor]) -> dict[str, str]:
    return {name: fingerprint([torch.tensor(t.shape), t]) for name, t in tensors.items()}


def model_identity(classifier: Classifier, x: Tensor) -> dict[str, Any]:
    """The weights, and a few outputs, which also change when only the model's code does."""
    with classifier.as_given():
        states = (value for module in classifier.modules for value in module.state_dict().values())
        # Copies, since NumPy's view of a buffer would keep an observer from resizing it.
        weights = fingerprint(value.clone() for value in states if isinstance(value, Tensor))
    logits, again, other = (_seeded(classifier, x, seed) for seed in (0, 0, 1))
    tolerance = max(5e-3, 8 * torch.finfo(logits.dtype).eps)  # devices round differently

    def steady(draw: Tensor) -> bool:
        return nearly_equal(witness(logits), witness(draw), tolerance / 10)

    noise = "unseeded" if not steady(again) else None if steady(other) else classifier.device.type
    return {
        "weights": weights,
        "outputs": witness(logits),
        "tolerance": tolerance,
        "noise": noise,
    }


def _by_row(tables: Iterable[Tensor]) -> Iterator[Tensor]:
    return chain.from_iterable(zip(*tables, strict=True))


def _batches(data: Samples) -> Sequence[Tensor]:
    return torch.arange(len(data)).split(max(1, _READ_VALUES // torch.Size(data.shape[1:]).numel()))


def _bytes(tensor: Tensor) -> memoryview:
    plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    return plain.cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _seeded(classifier: Classifier, x: Tensor, seed: int) -> Tensor:
    with isolated(classifier.device), without_tf32():
        seed_model_noise(classifier.device, seed)
        return classifier(x.to(classifier.attack_device))


def witness(logits: Tensor) -> list[float]:
    return widen(logits)[:, :_WITNESSED_CLASSES].nan_to_num(0).flatten().tolist()
