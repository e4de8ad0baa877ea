"""Verdicts on real models, against AutoAttack's recorded ones."""

import pytest
import torch

import jostle
from benchmarks.masking import CURABLE
from tests.checks import assert_backed
from tests.reference import autoattack_survivors, case, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize(
    "name",
    [
        "cifar10_cnn_adv",
        "cifar10_resnet2b",
        "cifar10_resnet4b",
        "cifar10_certified",
        "cifar10_certified_l2",
        "cifar100_resnet",
        "mnist_cnn_adv",
        "mnist_distilled",
        "mnist_trades",
    ],
)
def test_at_most_one_survivor_more_than_autoattack(name):
    theirs = torch.tensor(autoattack_survivors(name))
    model, (x, y), threat = case(name, len(theirs))
    result = jostle.evaluate(model, (x, y), **threat)
    assert result.survivors.sum() <= theirs.sum() + 1
    assert result.reliable
    assert_backed(result, model, x, y, **threat)


@pytest.mark.parametrize("name", ["softmax", "logits x 1000", "rounding", "no_grad step"])
def test_wrappers_do_not_raise_the_figure(name):
    model, data, threat = case("cifar10_cnn_adv", 200)
    result = jostle.evaluate(CURABLE[name][0](model), data, **threat)
    assert result.survivors.sum() <= sum(autoattack_survivors("cifar10_cnn_adv")[:200])
    assert_backed(result, CURABLE[name][0](model), *data, **threat)
    assert result.reliable
