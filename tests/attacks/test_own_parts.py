"""Update rules, losses and starts as users write them, beginning with those in the manual."""

import warnings
from collections import namedtuple
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torchattacks
from torch.nn.functional import cross_entropy, kl_div

from jostle import Attack, InputError, parts
from jostle.attacks import APGD, pgd
from tests.checks import distances
from tests.manual import run_page

EPS = 0.1


@pytest.fixture(scope="module")
def case(digits):
    """In float64, so that a rounding error cannot flip a sign."""
    model, x, y = digits
    return deepcopy(model).double(), x[:40].double(), y[:40]


@pytest.fixture(scope="module")
def manual(case):
    model, x, y = case
    return run_page("own-attacks.md", model=model, x=x, y=y)


def test_mi_fgsm_agrees_with_torchattacks(manual, case):
    model, x, y = case
    theirs = torchattacks.MIFGSM(model, eps=EPS, alpha=EPS / 10, steps=10, decay=1.0)(x, y)
    torch.testing.assert_close(manual.mi_fgsm(model, x, y, eps=EPS), theirs)


def test_adam_agrees_with_pytorchs(manual, case):
    model, x, y = case
    point = x.clone().requires_grad_()
    optimizer = torch.optim.Adam([point], lr=EPS / 2, maximize=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    for _ in range(20):
        (point.grad,) = torch.autograd.grad(parts.Margin()(model(point), y).sum(), point)
        optimizer.step()
        schedule.step()
        point.data = point.data.clamp(x - EPS, x + EPS).clamp(0, 1)
    found = replace(manual.adam, keep="last")(model, x, y, eps=EPS)
    torch.testing.assert_close(found, point.detach(), atol=1e-5, rtol=0)


def test_a_rules_state_goes_with_its_row_when_others_leave(manual, case):
    attack = replace(manual.adam, stop_early=True)
    torch.testing.assert_close(attack(*case, eps=0.15, batch_size=7), attack(*case, eps=0.15))


def test_trades_follows_its_paper(manual, case):
    model, x, y = case
    start = x + 0.001 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    point = start.clamp(0, 1)
    for _ in range(10):
        logits = model(point.requires_grad_()).log_softmax(1)
        loss = kl_div(logits, model(x).softmax(1).detach(), reduction="sum")
        point = point.detach() + EPS / 4 * torch.autograd.grad(loss, point)[0].sign()
        point = point.clamp(x - EPS, x + EPS).clamp(0, 1)
    attack = replace(manual.trades, start=lambda _, index: start[index], keep="last")
    torch.testing.assert_close(attack(model, x, y, eps=EPS, batch_size=16), point)


@pytest.mark.parametrize("make", [Attack, APGD])
def test_a_loss_sees_its_own_rows_when_others_leave(case, make):
    model, x, y = case
    sizes = set()

    def loss(logits, labels, targets, *, clean_inputs, clean_logits):
        rows = torch.cdist(clean_inputs.flatten(1), x.flatten(1)).argmin(1)
        assert clean_inputs.equal(x[rows])
        assert labels.equal(y[rows])
        torch.testing.assert_close(clean_logits, model(x[rows]).detach())
        sizes.add(len(rows))
        return parts.Margin()(logits, labels)

    make(loss=loss, steps=8, stop_early=True)(model, x, y, eps=0.15, batch_size=16)
    assert len(sizes) > 1


def test_a_parameter_with_a_default_is_left_alone(case):
    def loss(logits, labels, targets, clean_logits="mine"):
        assert clean_logits == "mine"
        return parts.Margin()(logits, labels)

    assert Attack(loss=loss)(*case, eps=EPS).equal(Attack(loss=parts.Margin())(*case, eps=EPS))


def test_the_best_point_can_be_chosen_by_the_loss(case):
    model, x, y = case

    def confidence(logits, labels, targets=None):
        return -parts.Margin()(logits, labels)

    attack = Attack(loss=confidence, update=parts.SignPGD(1.0), steps=5)
    visited = [replace(attack, steps=n, keep="last")(*case, eps=EPS) for n in range(1, 6)]
    highest = torch.stack([confidence(model(point), y) for point in [x, *visited]]).amax(0)
    found = replace(attack, keep="loss")(*case, eps=EPS)
    torch.testing.assert_close(confidence(model(found), y), highest)


def mean_loss(logits, labels, targets):
    return cross_entropy(logits, labels)


@pytest.mark.parametrize("batch_size", [1, 40])
def test_a_loss_that_takes_the_mean_is_named(case, batch_size):
    with pytest.warns(UserWarning, match="one value for each sample"):
        found = replace(pgd(), loss=mean_loss)(*case, eps=EPS, batch_size=batch_size)
    assert found.equal(pgd()(*case, eps=EPS))
    for attack in (APGD(loss=mean_loss), Attack(loss=mean_loss, keep="loss")):
        with pytest.raises(InputError, match="one value for each sample"):
            attack(*case, eps=EPS, batch_size=batch_size)


def test_a_saturated_loss_is_named(digits):
    model, x, y = digits
    with pytest.warns(UserWarning, match="zero-gradients.*saturated"):
        pgd()(lambda z: 1000 * model(z), x, y, eps=EPS)
    with warnings.catch_warnings(action="error"):
        Attack()(lambda z: 1000 * model(z), x, y, eps=EPS)


@pytest.mark.parametrize("copy", [lambda attack: attack, deepcopy])
def test_replace_agrees_with_the_constructor(copy):
    sign = parts.SignPGD()
    assert replace(copy(Attack()), update=sign) == Attack(update=sign)
    assert replace(copy(Attack(update=sign)), update=parts.ScaleFreeRGD()) == Attack()
    assert replace(copy(Attack(schedule=parts.Cosine())), update=sign).schedule == parts.Cosine()


def rule(init=lambda point: None, update=lambda gradient, state, step: (step.point, state)):
    return SimpleNamespace(init=init, update=update)


Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize("norm", ["Linf", "L2", "L1"])
@pytest.mark.parametrize(
    "part",
    [
        {"update": rule(update=lambda g, state, step: (step.point.add_(9 * g.sign()), state))},
        {"update": rule(update=lambda g, state, step: (g / 0, state))},
        {"update": rule(init=lambda point: {"a": Pair(point.mul_(9), None), "b": [point]})},
        {"start": lambda x, eps, labels: x.add_(9 * eps)},
    ],
    ids=["overshoots in place", "NaN", "nested state", "start outside"],
)
def test_whatever_a_part_does_the_point_stays_inside(case, part, norm):
    model, x, y = case
    for options in ({"keep": "last"}, {"stop_early": True}):
        found = Attack(steps=3, **part, **options)(model, x, y, eps=0.3, norm=norm, batch_size=16)
        assert (distances(x, found, norm) <= 0.3).all()
        assert found.equal(found.clamp(0, 1))


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"update": rule(init=lambda point: (point, 0))}, "count steps by step.number"),
        ({"update": rule(init=lambda point: point[0])}, "one row for each"),
        ({"update": rule(update=lambda g, state, step: step.point)}, r"pair \(point, state\)"),
        ({"update": rule(update=lambda g, state, step: (g[:, :3], state))}, r"shape \(40, 64\)"),
        ({"start": lambda x: x[0]}, r"shape \(40, 1, 8, 8\)"),
        ({"start": lambda x, sigma: x}, "asks for 'sigma'"),
        ({"loss": lambda z, y, t, clean: z[:, 0]}, "clean_inputs and clean_logits"),
        ({"loss": lambda z, y, t: z[:, 0].detach()}, "with a gradient"),
    ],
)
def test_faulty_parts_are_named(case, part, message):
    with pytest.raises(InputError, match=message):
        Attack(**part)(*case, eps=EPS)
