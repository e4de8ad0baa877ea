"""Fingerprints, so that a run is only ever resumed or verified with what began it."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.engine.driver import Driver
from jostle.models.classifier import Classifier
from jostle.models.context import isolated, seed_model_noise
from jostle.models.extras import passing
from jostle.models.memory import Attempt
from jostle.models.tf32 import without_tf32
from jostle.parts.logits import widen
from jostle.results.origin import SampleKeys
from jostle.runs.identity import nearly_equal
from jostle.runs.progress import Progress
from jostle.streams import Streams
from jostle.threat import Threat

_READ_VALUES = 4_000_000
_RECORDED_CLASSES = 16
_PROBES = 32
_LEAST_TOLERANCE = 5e-3  # devices round differently


def checked_inputs(data: Samples, threat: Threat, progress: Progress) -> Iterator[Tensor]:
    """Read all inputs once, refusing any that lie outside the box."""
    progress.begin("reading the data", len(data))
    for index in _batches(data):
        x = data.inputs(index)
        threat.of(index).check_inputs(x)
        progress.advance(len(index))
        yield x


def fingerprint(tensors: Iterable[Tensor]) -> str:
    """Hash the values alone, so that it does not matter how they were cut into tensors."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(_bytes(tensor).numpy().data)
    return digest.hexdigest()


def data_identity(data: Samples, threat: Threat, progress: Progress) -> dict[str, Any]:
    """Fingerprint the inputs, the labels and any further inputs, in their order."""
    return identify_samples(data, threat, progress)[0]


def identify_samples(
    data: Samples, threat: Threat, progress: Progress
) -> tuple[dict[str, Any], SampleKeys]:
    """Fingerprint the whole data set and each of its samples, in one pass over the data."""
    inputs, further, hashes = hashlib.sha256(), hashlib.sha256(), bytearray()
    for index, x in zip(_batches(data), checked_inputs(data, threat, progress), strict=True):
        x, extras, rows = x.cpu(), list(data.extras(index).values()), len(index)
        inputs.update(_bytes(x).numpy().data)
        further.update(_byte_rows(extras, rows).numpy().tobytes())
        labelled = _byte_rows([x, data.labels[index]], rows)
        context = _byte_rows([*threat.of(index).tables().values(), *extras], rows)
        for start, rest in zip(labelled.numpy(), context.numpy(), strict=True):
            digest = hashlib.sha256(start)
            hashes += digest.digest()[6::-1] + b"\0"  # seven bytes, as a little-endian int64
            digest.update(rest)
            hashes += digest.digest()[6::-1] + b"\0"
    identity = {
        "shape": list(data.shape),
        "inputs": inputs.hexdigest(),
        "labels": fingerprint([data.labels]),
        **({"further inputs": further.hexdigest()} if data.extra_names else {}),
    }
    by_input, by_sample = torch.frombuffer(hashes, dtype=torch.int64).view(-1, 2).T
    return identity, SampleKeys(_made_unique(by_sample), _made_unique(by_input))


def threat_identity(tensors: dict[str, Tensor]) -> dict[str, str]:
    return {name: fingerprint([torch.tensor(t.shape), t]) for name, t in tensors.items()}


def model_identity(classifier: Classifier, x: Tensor) -> dict[str, Any]:
    """Fingerprint the weights, and record the outputs for `x`, which depend on the code too."""
    with classifier.as_given():
        states = (value for module in classifier.modules for value in module.state_dict().values())
        # Copies, since NumPy's view of a buffer would keep an observer from resizing it.
        weights = fingerprint(value.clone() for value in states if isinstance(value, Tensor))
    logits, again, other = (_seeded(classifier, x, seed) for seed in (0, 0, 1))
    types = (logits.dtype, classifier.dtype, classifier.traits.autocast)
    rounding = 8 * max(torch.finfo(kind).eps for kind in types if kind)
    tolerance, outputs = max(_LEAST_TOLERANCE, rounding), first_logits(logits)

    def steady(draw: Tensor) -> bool:
        return nearly_equal(outputs, first_logits(draw), tolerance / 10)

    noise = "unseeded" if not steady(again) else None if steady(other) else classifier.device.type
    return {
        "weights": weights,
        "outputs": outputs,
        "rounding": rounding,
        "tolerance": tolerance,
        "noise": noise,
    }


def probed_identity(classifier: Classifier, data: Samples) -> dict[str, Any]:
    """Add to `model_identity` the top classes on perturbed inputs, where a defence shows."""
    first, traits = torch.arange(1), classifier.traits
    with passing(data.extras(first)):
        identity = model_identity(classifier, data.inputs(first))
    if traits.random or traits.batch_dependent:
        return identity
    with Attempt():  # the model may refuse inputs that lie between its samples
        logits = _on_probes(classifier, data).nan_to_num(0)
        # The first probe is the first sample, so this is how the batch size changes the rounding.
        alone = torch.tensor(identity["outputs"])
        errors = (logits[0, : len(alone)] - alone).abs() / (alone.abs() + alone.abs().mean())
        rounding = max(identity["rounding"], 8 * float(errors.nan_to_num(0).max()))
        top = logits.topk(min(2, logits.shape[1]))
        identity |= {
            "rounding": rounding,
            "tolerance": max(_LEAST_TOLERANCE, rounding),
            "probes": {"classes": top.indices[:, 0].tolist(), "logits": top.values.tolist()},
        }
    return identity


def first_logits(logits: Tensor) -> list[float]:
    """List the logits of the first few classes, as a record of a model's outputs."""
    return widen(logits)[:, :_RECORDED_CLASSES].nan_to_num(0).flatten().tolist()


def _on_probes(classifier: Classifier, data: Samples) -> Tensor:
    """Classify samples whose features are moved, ever further, toward those of another sample.

    The probes depend on the data alone, so that runs under different threats can be compared.
    """
    count, logits = min(_PROBES, len(data)), []
    samples = torch.arange(count) * len(data) // count

    def classify(rows: Tensor) -> None:
        x, other = (data.inputs(order[rows]).cpu() for order in (samples, samples.flip(0)))
        shares = Streams.of(0, rows).uniform(x[0].numel()) * rows[:, None] / count
        probes = x.double().lerp(other.double(), shares.double().view(x.shape)).to(x.dtype)
        with passing(data.extras(samples[rows])):
            logits.append(widen(_seeded(classifier, probes, 0)).cpu())

    Driver(classifier.fitting(count)).map(classify, torch.arange(count))
    return torch.cat(logits)


def _made_unique(hashes: Tensor) -> Tensor:
    """Add to each hash the number of its copies that come before it."""
    values, order = hashes.contiguous().sort(stable=True)
    before = torch.arange(len(values)) - torch.searchsorted(values, values)
    return torch.empty_like(values).index_put_((order,), values + before)


def _batches(data: Samples) -> Sequence[Tensor]:
    return torch.arange(len(data)).split(max(1, _READ_VALUES // torch.Size(data.shape[1:]).numel()))


def _byte_rows(tables: Sequence[Tensor], rows: int) -> Tensor:
    """Set the tables' bytes side by side. A table with one row stands for all `rows`."""
    parts = [_bytes(table).view(len(table), -1).expand(rows, -1) for table in tables]
    return torch.cat([torch.empty(rows, 0, dtype=torch.uint8), *parts], 1)


def _bytes(tensor: Tensor) -> Tensor:
    plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    return plain.cpu().contiguous().view(-1).view(torch.uint8)


def _seeded(classifier: Classifier, x: Tensor, seed: int) -> Tensor:
    with isolated(classifier.device), without_tf32():
        seed_model_noise(classifier.device, seed)
        return classifier(x.to(classifier.attack_device)).reshape(len(x), -1)
