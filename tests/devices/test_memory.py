"""A batch is chosen to fit. One that is too large is halved, in whichever words that is said."""

import pytest
import torch

import jostle
from benchmarks.costs.networks import wide_resnet
from jostle.attacks import pgd
from jostle.evaluation import request
from jostle.models.classifier import Classifier
from jostle.transfer import measure
from tests.devices.emulation import emulated

EPS = 0.02
TOO_LARGE = pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if ..."),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.23 GiB)"),
    ],
    ids=["CUDA", "cuDNN", "MPS"],
)


def limited(model, rows, error):
    def call(x):
        if len(x) > rows:
            raise type(error)(*error.args)
        return model(x)

    return call


@TOO_LARGE
def test_transfer_goes_on_in_smaller_batches(case, error):
    model, x, y = case
    options = {"eps": EPS, "attack": pgd(steps=2)}
    found = measure({"a": model, "b": limited(model, 7, error)}, (x, y), **options)
    expected = measure({"a": model, "b": model}, (x, y), **options)
    assert 0 < expected.success("a", "b").value < 1
    assert all(found.fooled[pair].equal(fooled) for pair, fooled in expected.fooled.items())


@TOO_LARGE
def test_an_evaluation_goes_on_in_smaller_batches(case, error):
    model, x, y = case
    found, expected = (
        jostle.evaluate(net, (x[:8], y[:8]), eps=EPS, effort="quick")
        for net in (limited(model, 3, error), model)
    )
    assert (found.verdicts, found.settings["batch_size"]) == (expected.verdicts, 2)


@TOO_LARGE
def test_verify_goes_on_in_smaller_batches(case, error, tmp_path):
    model, x, y = case
    examples = pgd(steps=2)(model, x, y, eps=EPS)
    options = {"eps": EPS, "effort": "none", "examples": examples, "out": tmp_path}
    broken = jostle.evaluate(limited(model, 99, error), (x, y), **options).verdicts.count("broken")
    outcome = jostle.verify(tmp_path, limited(model, 3, error), (x, y))
    assert (outcome.checked, outcome.failed) == (broken, ())
    assert broken > 3


@pytest.mark.parametrize(
    "message",
    [
        "GET was unable to find an engine to execute this computation",
        "FIND was unable to find an engine to execute this computation after trying 0 plans.",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuFFT error: CUFFT_ALLOC_FAILED",
    ],
)
def test_each_librarys_words_for_it_are_known(case, message):
    model = limited(case[0], 8, RuntimeError(message))
    assert measure({"a": model}, case[1:], eps=EPS, attack=pgd(steps=1)).correct["a"].all()


@pytest.mark.parametrize(("gigabytes", "expected"), [(80, 256), (16, 64)])
def test_the_batch_of_a_wrn_70_16_fills_under_half_of_a_gpu(gigabytes, expected, monkeypatch):
    """Each of 66 layers keeps three tensors of 1, 0.5 or 0.25 MiB: 121 MB for a sample."""
    with torch.device("meta"):
        model = wide_resnet(70, 256).eval()
    monkeypatch.setattr(request, "free_bytes", lambda device: gigabytes * 1e9)
    classifier = Classifier(model, torch.device("meta"))
    assert request._rows_in_memory(classifier, torch.zeros(1, 3, 32, 32)) == expected


def test_the_default_batch_on_a_gpu_follows_its_free_memory(case):
    model, x, y = case

    def size(free_bytes, **options):
        emulator.free_bytes = free_bytes
        result = jostle.evaluate(model, (x[:2], y[:2]), eps=EPS, effort="quick", **options)
        return result.settings["batch_size"]

    with emulated() as emulator:
        model.to("cuda")
        assert size(1 << 34) == 1024
        assert size(1 << 22) == 4 * size(1 << 20) < 1024
        assert size(1 << 20, batch_size=500) == 500


def test_the_hosts_own_allocator_counts_too(case):
    def greedy(x):
        torch.empty(2**62 * (len(x) > 8), dtype=torch.uint8)
        return case[0](x)

    assert measure({"a": greedy}, case[1:], eps=EPS, attack=pgd(steps=1)).correct["a"].all()


def test_other_failures_are_not_taken_for_a_lack_of_memory(case):
    with pytest.raises(RuntimeError, match="a bug"):
        measure({"a": limited(case[0], 8, RuntimeError("a bug"))}, case[1:], eps=EPS)


def test_halving_ends_at_one_sample(case):
    model, x, y = case

    def once_attacked(inputs):
        if ((inputs * 255).round() - inputs * 255).abs().min() > 1e-4:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return model(inputs)

    with pytest.raises(jostle.InputError, match="out of memory on a single sample"):
        measure({"a": once_attacked}, (x, y), eps=EPS, attack=pgd(step=2.0, steps=1))
