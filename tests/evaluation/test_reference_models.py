"""Verdicts on real models, against AutoAttack's recorded ones."""

from functools import cache
from statistics import geometric_mean

import pytest

import jostle
from benchmarks.masking import CURABLE
from benchmarks.recorded import Recorded
from tests.checks import assert_backed
from tests.reference import SHARED, autoattack_record, autoattack_survivors, case, needs_shared

pytestmark = needs_shared


CIFAR = [
    "cifar10_cnn_adv",
    "cifar10_resnet2b",
    "cifar10_resnet4b",
    "cifar10_certified",
    "cifar10_certified_l2",
    "cifar100_resnet",
]
MNIST = ["mnist_tanh", "mnist_binary"]


@cache
def beside_autoattack(name):
    """How many more survivors jostle leaves, and how many times fewer passes it takes."""
    theirs, record = autoattack_survivors(name), autoattack_record(name)
    model, (x, y), threat = case(name, record["start"] + len(theirs))
    x, y = x[record["start"] :], y[record["start"] :]
    result = jostle.evaluate(model, (x, y), **threat)
    assert result.reliable
    assert_backed(result, model, x, y, **threat)
    passes = result.forward_passes + result.backward_passes
    return int(result.survivors.sum()) - sum(theirs), (
        record["forward"] + record["backward"]
    ) / passes


@pytest.mark.parametrize("name", CIFAR + MNIST)
def test_at_most_one_survivor_more_than_autoattack_for_far_less_work(name):
    more, ratio = beside_autoattack(name)
    assert more <= 1
    assert ratio >= (100 if name in CIFAR else 10)


def test_at_most_one_survivor_more_than_autoattack_under_l1():
    model, data, _ = case("cifar10_cnn_adv", 200)
    result = jostle.evaluate(model, data, norm="L1", eps=6, seed=1)
    assert result.survivors.sum() <= sum(autoattack_survivors("cifar10_cnn_adv_l1")) + 1


def test_a_margin_that_stays_flat_and_then_drops():
    case = Recorded.in_reference(SHARED, "mnist_fc6")
    result = jostle.evaluate(case.model, (case.x[:250], case.y[:250]), **case.threat)
    assert result.survivors.sum() <= case.record["survivors"][:250].count("1")
    assert result.reliable


def test_a_distilled_model_whose_softmax_saturates():
    model, data, threat = case("mnist_distilled", 50)
    result = jostle.evaluate(model, data, effort="quick", **threat)
    assert result.survivors.sum() <= sum(autoattack_survivors("mnist_distilled")[:50])


def test_the_headline():
    more, ratios = zip(*map(beside_autoattack, CIFAR), strict=True)
    assert sum(more) < 0
    assert geometric_mean(ratios) >= 200


@pytest.mark.parametrize("name", ["softmax", "rounding"])
def test_wrappers_do_not_raise_the_figure(name):
    model, data, threat = case("cifar10_cnn_adv", 100)
    result = jostle.evaluate(CURABLE[name][0](model), data, **threat)
    assert result.survivors.sum() <= sum(autoattack_survivors("cifar10_cnn_adv")[:100])
    assert_backed(result, CURABLE[name][0](model), *data, **threat)
    assert result.reliable
