"""A batch that is too large is halved, in whichever words the device says so."""

import pytest
import torch

import jostle
from jostle.attacks import pgd
from jostle.transfer import measure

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
