"""Models that autograd refuses, perhaps on a branch that no inspection takes."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import jostle
from jostle.attacks import FAB
from jostle.training import Adversary
from tests.checks import codes
from tests.models.awkward import Around, checkpoints_above, observes

EPS = 0.1
ATTACK = jostle.Attack(steps=5)


@pytest.fixture(scope="module")
def case(digits):
    model, x, y = digits
    return model, x[:48], y[:48]


def closing_over(module):
    return lambda x: module(x)


def checkpoints_a_part(model):
    def forward(own, x):
        hidden = own.model[:2](x)
        if len(x) <= 16:
            return own.model[2:](hidden)
        return own.model[3](checkpoint(own.model[2], hidden, use_reentrant=True))

    return Around(model, forward)


def with_buffers(model):
    wrapped = Around(model, lambda own, x: own.model(x * own.scale))
    with torch.inference_mode():
        wrapped.register_buffer("scale", torch.ones(8))
    return wrapped


def scales_above(rows):
    with torch.inference_mode():
        scale = torch.ones(8)
    return lambda model: lambda x: model(x * scale if len(x) > rows else x)


in_inference_mode = torch.inference_mode()
MODELS = {
    "checkpoint above 8 rows": checkpoints_above(8),
    "checkpoint of a part above 16 rows": checkpoints_a_part,
    "function around a checkpoint": lambda model: closing_over(checkpoints_above(8)(model)),
    "inference weights": in_inference_mode(deepcopy),
    "inference buffers": with_buffers,
    "function around inference weights": in_inference_mode(lambda m: closing_over(deepcopy(m))),
    "scripted inference weights": in_inference_mode(lambda m: torch.jit.script(deepcopy(m))),
    "checkpoint of inference weights": in_inference_mode(checkpoints_above(8)),
    "inference tensor in a function": scales_above(0),
    "inference tensor above 16 rows": scales_above(16),
}


@pytest.mark.filterwarnings("error:jostle")
@pytest.mark.parametrize("attack", [ATTACK, FAB(steps=3)], ids=["one gradient", "several"])
@pytest.mark.parametrize("name", MODELS)
def test_an_attack_finds_the_plain_models_points(case, name, attack):
    plain, x, y = case
    found, expected = (attack(model, x, y, eps=EPS) for model in (MODELS[name](plain), plain))
    torch.testing.assert_close(found, expected)


@pytest.fixture(scope="module")
def expected(case):
    plain, x, y = case
    return jostle.evaluate(plain, (x, y), eps=EPS, effort="quick")


@pytest.mark.parametrize("name", MODELS)
def test_an_evaluation_gives_the_plain_models_result(case, expected, name):
    plain, x, y = case
    found = jostle.evaluate(MODELS[name](plain), (x, y), eps=EPS, effort="quick")
    assert (found.verdicts, codes(found)) == (expected.verdicts, codes(expected))
    torch.testing.assert_close(found.adversarial, expected.adversarial)


def test_a_late_checkpoint_is_not_taken_for_a_cut_beside_a_true_one(case):
    plain, x, y = case

    def centred(own, x):
        logits = own.model(x)
        return logits - logits.mean(1, keepdim=True).detach()

    found, expected = (
        jostle.evaluate(Around(model, centred), (x, y), eps=EPS, effort="quick")
        for model in (checkpoints_above(16)(plain), plain)
    )
    assert (found.verdicts, codes(found)) == (expected.verdicts, codes(expected))


def test_a_script_that_runs_wholly_in_inference_mode(case):
    plain, x, y = case
    with torch.inference_mode():
        found = ATTACK(deepcopy(plain), x.clone(), y.clone(), eps=EPS)
    assert found.equal(ATTACK(plain, x, y, eps=EPS))


def test_inference_weights_are_handed_back(case):
    plain, x, y = case
    with torch.inference_mode():
        model = nn.Sequential(deepcopy(plain), nn.Linear(10, 10), nn.Linear(10, 10))
        model[2].weight = model[1].weight
    before = list(model.parameters())
    ATTACK(model, x, y, eps=EPS)
    for weight, original in zip(model.parameters(), before, strict=True):
        assert weight is original
        assert weight.requires_grad


def test_inference_buffers_may_change_as_the_model_runs(case):
    plain, x, y = case
    with pytest.warns(UserWarning, match="stateful-model"):
        found = ATTACK(in_inference_mode(observes)(plain), x, y, eps=EPS)
    assert found.equal(ATTACK(plain, x, y, eps=EPS))


def test_a_late_checkpoint_leaves_the_weights_gradients_alone(case):
    plain, x, y = case
    model, adversary = checkpoints_above(8)(plain), Adversary(ATTACK, eps=EPS)
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    for _ in range(2):  # the second call makes no inspection
        adversary(model, x, y)
    assert all(weight.requires_grad and weight.grad.eq(1).all() for weight in model.parameters())


def test_a_surrogate_may_checkpoint_late(case):
    plain, x, y = case
    found, expected = (
        jostle.evaluate(plain, (x, y), eps=EPS, surrogate=one, effort="quick")
        for one in (checkpoints_above(8)(plain), deepcopy(plain))
    )
    assert found.verdicts == expected.verdicts


def test_a_checkpoint_leaves_the_weights_of_a_loss_alone(case):
    plain, x, y = case
    scale = nn.Parameter(torch.ones(10))

    def loss(logits, labels, targets):
        return nn.functional.cross_entropy(scale * logits, labels, reduction="none")

    attack = jostle.Attack(loss=loss, steps=2)
    assert attack(checkpoints_above(0)(plain), x, y, eps=EPS).equal(attack(plain, x, y, eps=EPS))
    assert scale.grad is None


def test_a_loss_cannot_change_the_logits_that_decide_on_success(case):
    def loss(logits, labels, targets):
        return logits.scatter_(1, labels[:, None], -1e9).amax(1)

    with pytest.raises(RuntimeError, match=r"in-?place"):
        jostle.Attack(loss=loss, steps=2)(*case, eps=EPS)
