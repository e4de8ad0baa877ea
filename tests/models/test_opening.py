"""One table of awkward models, through every way in."""

import re
import warnings
from copy import deepcopy

import pytest
import torch
from torch import nn

import jostle
from jostle import transfer
from jostle.attacks import FAB, pgd
from jostle.training import Adversary, train
from tests.checks import assert_backed, codes, distances
from tests.compat.toys import quick
from tests.linear import exact_margins, linear_case
from tests.models.awkward import AWKWARD, Around

EPS = 32 / 255
ATTACK = jostle.Attack(steps=4, rivals=1)


def evaluate(model, x, y, size, tmp_path, **options):
    result = jostle.evaluate(
        model, (x, y), eps=EPS, batch_size=size, effort="quick", out=tmp_path, **options
    )
    assert not jostle.verify(tmp_path, model, (x, y)).failed
    for notice in result.warnings:
        notice.warn()
    return result.adversarial


def own_function(model, x, y, size, tmp_path, **options):
    def through_backward(model, x, y):
        nn.functional.cross_entropy(model(x.requires_grad_()), y).backward()
        return (x + EPS * x.grad.sign()).clamp(0, 1)

    options |= {"eps": EPS, "batch_size": size, "effort": "none"}
    result = jostle.evaluate(model, (x, y), attacks=[through_backward], **options)
    for notice in result.warnings:
        notice.warn()
    return result.adversarial


def drop_in(model, x, y, size, tmp_path, **options):
    adversary = quick(jostle.AutoAttack(model, eps=EPS, seed=0, verbose=False, **options), 2)
    adversary.apgd_targeted.n_target_classes = adversary.fab.n_target_classes = 1
    return adversary.run_standard_evaluation(x, y, size)


def direct(model, x, y, size, tmp_path, **options):
    return ATTACK(model, x, y, eps=EPS, batch_size=size, **options)


def training(model, x, y, size, tmp_path, **options):
    adversary = Adversary(ATTACK, eps=EPS, **options)
    batches = zip(x[:16].split(min(size, 8)), y[:16].split(min(size, 8)), strict=True)
    return torch.cat([*(adversary(model, *batch) for batch in batches), x[16:]])


WAYS = [evaluate, own_function, drop_in, direct, training]


def watched(function, *arguments, **options):
    """What it returns, and the codes of its warnings about the model."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = function(*arguments, **options)
    named = (re.match(r"(?:jostle|AutoAttack) \((.+?)\)", str(w.message)) for w in caught)
    return found, {m[1] for m in named if m} - {"thin-margins", "stale-schedule", "no-search"}


@pytest.fixture(scope="module")
def case(digits):
    model, x, y = digits
    return model, x[:20], y[:20]


def assert_as_found(model, before):
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert not getattr(model, "with_cudnn", False)


@pytest.fixture(scope="module", params=WAYS, ids=lambda way: way.__name__)
def way_and_survivors(case, request, tmp_path_factory):
    (plain, x, y), way = case, request.param
    survivors = (
        plain(watched(way, plain, x, y, 16, tmp_path_factory.mktemp("plain"))[0]).argmax(1) == y
    )
    assert 0 < survivors.sum() < (plain(x).argmax(1) == y).sum()
    return way, survivors


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_model_is_as_robust_as_the_plain_one(case, name, way_and_survivors, tmp_path):
    (plain, x, y), (wrap, size, deserved), (way, expected) = case, AWKWARD[name], way_and_survivors
    with warnings.catch_warnings(action="ignore"):
        model = wrap(plain)
    before = deepcopy(model.state_dict())
    found, said = watched(way, model, x, y, size, tmp_path)
    assert (plain(found).argmax(1) == y).equal(expected)
    assert said - {"dynamic-model"} == deserved
    assert_as_found(model, before)


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_model_transfers_as_the_plain_one(case, name):
    (plain, x, y), (wrap, size, deserved) = case, AWKWARD[name]
    with warnings.catch_warnings(action="ignore"):
        models = {"plain": plain, "awkward": wrap(plain)}
    before = deepcopy(models["awkward"].state_dict())
    options = {"eps": EPS, "attack": pgd(steps=3), "batch_size": size}
    matrix, said = watched(transfer.measure, models, (x, y), **options)
    rates = {matrix.success(source, target).value for source in models for target in models}
    assert (len(rates), said) == (1, deserved)
    assert 0 < rates.pop() < 1
    assert_as_found(models["awkward"], before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["reentrant checkpoint", "batches of 8", "float64 scalar"])
def test_an_awkward_model_trains_as_the_plain_one(digits, name, tmp_path):
    (plain, x, y), (wrap, *_) = digits, AWKWARD[name]
    options = {"eps": EPS, "attack": pgd(steps=2), "epochs": 1, "batch_size": 8, "held_out": 5}
    options |= {"augment": "none", "lr": 0.01}
    trained, awkward = deepcopy(plain), wrap(plain)
    getattr(awkward, "t", torch.ones(1)).requires_grad_(False)
    for folder, model in (("plain", trained), ("awkward", awkward)):
        train(model, (x[:30], y[:30]), out=tmp_path / folder, **options)
    assert not trained[1].weight.equal(plain[1].weight)
    torch.testing.assert_close(awkward.model.state_dict(), trained.state_dict())


@pytest.mark.parametrize("way", [drop_in, direct, training], ids=lambda way: way.__name__)
@pytest.mark.parametrize(
    "step",
    [
        torch.Tensor.detach,
        lambda x: (255 * x).round() / 255,
        lambda x: torch.from_numpy(x.numpy()),
    ],
    ids=["detached", "rounded", "NumPy"],
)
def test_a_missing_gradient_is_never_silent(case, way, step, tmp_path):
    plain, x, y = case
    model = Around(plain, lambda own, x: own.model(step(x)))
    assert "zero-gradients" in watched(way, model, x, y, 16, tmp_path)[1]


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
def test_eight_bit_examples_come_from_every_way(case, way, tmp_path):
    model, x, y = case
    levels = 255 * watched(way, model, x, y, 16, tmp_path, eight_bit=True)[0]
    torch.testing.assert_close(levels, levels.round(), rtol=0, atol=1e-4)
    assert (distances((255 * x).round(), levels.round()) <= 32).all()
    assert (model(levels.round() / 255).argmax(1) != model(x).argmax(1)).any()


def test_fab_loses_no_example_to_rounding(digits):
    model, x, y = digits
    free, rounded = (FAB(steps=30)(model, x, y, eps=EPS, eight_bit=flag) for flag in (False, True))
    fooled = [
        (model(found).argmax(1) != y).sum() for found in (free, (255 * rounded).round() / 255)
    ]
    assert fooled[1] >= fooled[0] - 2


@pytest.mark.parametrize(
    "head",
    [lambda z: z.softmax(1)[:, 1:], lambda z: 1 / (1 + (z[:, 0] - z[:, 1]).exp())],
    ids=["column of a softmax", "sigmoid by hand"],
)
@pytest.mark.parametrize("count", [1, 80])
def test_one_probability_is_not_read_as_a_logit(head, count):
    model, x, y = linear_case(classes=2, count=count)
    result = jostle.evaluate(lambda x: head(model(x)), (x, y), eps=0.05, effort="quick")
    assert result.survivors.equal(exact_margins(model, x, y, 0.05) > 0)
    assert codes(result) == {"probabilities", "single-output"}
    adversary = jostle.AutoAttack(lambda x: head(model(x)), verbose=False)
    assert adversary.clean_accuracy(x, model(x).argmax(1)) == 1


def test_a_small_logit_is_not_read_as_a_probability():
    model, x, y = linear_case(classes=2)
    x, y = x[y == 1], y[y == 1]
    result = jostle.evaluate(lambda x: model(x).diff() / 50, (x, y), eps=0.05, effort="quick")
    assert result.survivors.equal(exact_margins(model, x, y, 0.05) > 0)


@pytest.mark.filterwarnings("ignore")
def test_dynamic_quantisation_depends_on_the_batch(case):
    plain, x, y = case
    quantised = torch.ao.quantization.quantize_dynamic(plain, {nn.Linear})
    result = jostle.evaluate(quantised, (x, y), eps=EPS, surrogate=plain, effort="quick")
    assert "batch-dependent" in codes(result)


@pytest.mark.parametrize("shared", [False, True], ids=["a copy", "the model itself"])
def test_a_surrogate_keeps_the_mode_that_gives_it_a_gradient(case, shared):
    plain, x, y = case
    weights = [weight.detach() for weight in plain.parameters()]

    def forward(own, x):
        hidden = nn.functional.linear(x.flatten(1), *weights[:2]).relu()
        return nn.functional.linear(hidden if own.training else hidden.detach(), *weights[2:])

    surrogate = Around(plain, forward).train()
    model = surrogate if shared else Around(plain, forward)
    result = jostle.evaluate(model, (x, y), eps=EPS, surrogate=surrogate, effort="quick")
    assert result.survivors.equal(jostle.evaluate(plain, (x, y), eps=EPS, effort="quick").survivors)
    assert result.reliable
    assert surrogate.training


def test_a_surrogate_with_dropout_is_used_in_evaluation_mode(case):
    plain, x, y = case
    surrogate = nn.Sequential(nn.Dropout(0.9), deepcopy(plain)).train()
    found, expected = (
        jostle.evaluate(plain, (x, y), eps=EPS, surrogate=one, effort="quick")
        for one in (surrogate, plain)
    )
    assert found.adversarial.equal(expected.adversarial)


def test_the_callers_autocast_does_not_reach_an_evaluation(digits, tmp_path):
    model, x, y = digits
    with torch.autocast("cpu", torch.bfloat16):
        result = jostle.evaluate(model, (x, y), eps=EPS, out=tmp_path, effort="quick")
        assert torch.is_autocast_enabled("cpu")
    assert_backed(result, model, x, y, EPS)
    assert not jostle.verify(tmp_path, model, (x, y)).failed
    assert result.settings["autocast"] is None


def test_a_model_that_needs_the_callers_autocast_keeps_it(case):
    plain, x, y = case
    mixed = deepcopy(plain)
    mixed[3].bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        result = jostle.evaluate(mixed, (x, y), eps=EPS, effort="quick")
        assert_backed(result, mixed, x, y, EPS)
    assert result.settings["autocast"] == "torch.bfloat16"


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_a_weight_of_another_type_does_not_round_the_inputs(case, dtype):
    plain, x, y = case
    unused = nn.Parameter(torch.zeros(2, 2, dtype=dtype))
    model = Around(plain, lambda own, x: own.model(x.float()), unused=unused)
    assert ATTACK(model, x, y, eps=EPS).equal(ATTACK(plain, x, y, eps=EPS))


def test_inputs_take_the_type_of_the_layer_that_they_meet(case):
    plain, x, y = case
    double = deepcopy(plain).double()
    model = Around(double, lambda own, x: own.model(x), unused=nn.Parameter(torch.zeros(2, 2)))
    assert ATTACK(model, x, y, eps=EPS).equal(ATTACK(double, x, y, eps=EPS))


def test_a_graph_that_the_caller_holds_stays_valid(case):
    plain, x, y = case
    model = deepcopy(plain)
    logits = model(x)
    ATTACK(model, x, y, eps=EPS)
    logits.sum().backward()
    assert model[3].bias.grad.eq(len(x)).all()
