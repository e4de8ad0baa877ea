import itertools
import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy

from jostle import Attack, InputError, attacks, parts
from tests.checks import Counting, distances
from tests.compat.toys import short_of_memory
from tests.linear import exact_margins, linear_case

EPS = 0.1


def gradient(model, point, y, loss=None):
    point = point.detach().requires_grad_()
    value = loss(model(point), y) if loss else cross_entropy(model(point), y, reduction="none")
    return torch.autograd.grad(value.sum(), point)[0]


def clip(point, x):
    return point.clamp(x - EPS, x + EPS).clamp(0, 1)


def margins(model, x, y):
    return -parts.Margin()(model(x), y).detach()


@pytest.fixture
def exact_digits(digits):
    """In float64, so that a rounding error cannot flip a sign."""
    model, x, y = digits
    weights = {name: value.double() for name, value in model.state_dict().items()}
    return lambda x: torch.func.functional_call(model, weights, x), x[:30].double(), y[:30]


@pytest.mark.parametrize(
    ("attack", "signed", "hidden"),
    [
        (replace(attacks.pgd(), start=parts.Zero()), True, False),
        (attacks.raw_pgd(step=0.5), False, False),
        (attacks.rgd(step=0.5), False, True),
        (replace(attacks.rgd(step=1), update=parts.HiddenSign(0.25)), True, True),
    ],
    ids=["PGD", "raw", "RGD", "hidden sign"],
)
def test_the_four_rules_follow_the_rgd_paper(exact_digits, attack, signed, hidden):
    model, x, y = exact_digits
    h = x
    for _ in range(7):
        g = gradient(model, clip(h, x), y)
        h = (h if hidden else clip(h, x)) + (EPS / 4 * g.sign() if signed else 0.5 * g)
    torch.testing.assert_close(attack(model, x, y, eps=EPS), clip(h, x))


@pytest.mark.parametrize(
    ("schedule", "step"),
    [(None, lambda s: 1 + math.cos(math.pi * s)), (parts.Linear(), lambda s: 2 * (1 - s))],
)
def test_the_tmifpe_preset_follows_its_paper(exact_digits, schedule, step):
    model, x, y = exact_digits
    visited = [x, x]
    for i in range(12):
        previous, now = visited[-2:]
        ahead = clip(now + EPS * step(i / 12) * gradient(model, now, y, parts.TMIFPE()).sign(), x)
        weight = 0.75 if i else 1
        visited.append(clip(now + weight * (ahead - now) + (1 - weight) * (now - previous), x))
    least = torch.stack([margins(model, point, y) for point in visited]).amin(0)
    attack = replace(attacks.tmifpe_pgd(steps=12, schedule=schedule), start=parts.Zero())
    torch.testing.assert_close(margins(model, attack(model, x, y, eps=EPS), y), least)


def test_scale_free_rgd_follows_its_formula(exact_digits):
    model, x, y = exact_digits
    h = x
    for i in range(5):
        g = gradient(model, clip(h, x), y)
        u = g.sign() * g.abs().sqrt()
        u = u / u.abs().mean((1, 2, 3), keepdim=True)
        h = (h + clip(h, x)) / 2 + 2 * EPS * (1 + math.cos(math.pi * i / 5)) * u
    attack = Attack(loss=parts.CrossEntropy(), steps=5, keep="last")
    torch.testing.assert_close(attack(model, x, y, eps=EPS), clip(h, x))


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.1), ("L2", 0.4)])
def test_attacking_each_rival_reaches_the_closed_form(norm, eps):
    model, x, y = linear_case(classes=4)
    attack = Attack(
        rivals=3, loss=lambda z, y, t: z[range(len(z)), t] - z[range(len(z)), y], steps=20
    )
    reached = margins(model, attack(model, x, y, eps=eps, norm=norm), y).double()
    torch.testing.assert_close(reached, exact_margins(model, x, y, eps, norm), atol=0.01, rtol=0)


LOSSES = [parts.CrossEntropy(), parts.Margin(), parts.DLR(), parts.MIFPE(), parts.TMIFPE()]
UPDATES = [
    parts.SignPGD(),
    parts.HiddenSign(),
    parts.RawPGD(0.05),
    parts.RGD(0.05),
    parts.ScaleFreeRGD(),
    parts.Momentum(parts.SignPGD()),
    parts.Momentum(parts.RGD(0.05)),
]


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.1), ("L2", 0.4), ("L1", 1.0)])
@pytest.mark.parametrize("targeted", [False, True])
def test_every_composition_gains_and_stays_inside(norm, eps, targeted):
    model, x, y = linear_case(count=30)
    targets = (y + 2) % 5 if targeted else None
    starts = itertools.cycle([parts.Zero(), parts.Uniform(), parts.Corner()])
    before = parts.Margin()(model(x), y, targets).mean()
    for (loss, update), start in zip(itertools.product(LOSSES, UPDATES), starts, strict=False):
        attack = Attack(loss=loss, update=update, start=start, steps=4)
        found = attack(model, x, y, eps=eps, norm=norm, targets=targets)
        assert (distances(x, found, norm) <= eps).all()
        assert found.equal(found.clamp(0, 1))
        assert parts.Margin()(model(found), y, targets).mean() > before, attack


def test_the_nine_target_form_spends_its_steps_on_each_and_keeps_the_best():
    model, x, y = linear_case(classes=12, count=20)
    counting = Counting(model)
    found = attacks.tmifpe_multi_targeted(steps=20)(counting, x, y, eps=0.02)
    assert sum(counting.backwards) == len(x) * 9 * 20
    survivors = exact_margins(model, x, y, 0.02) > 0
    assert 0 < survivors.sum() < len(x)
    assert (model(found).argmax(1) == y).equal(survivors)


@pytest.mark.parametrize("attack", [attacks.pgd(), Attack(rivals=2, stop_early=True)])
def test_goes_on_in_smaller_batches_when_memory_runs_out(exact_digits, attack):
    model, x, y = exact_digits
    found = attack(short_of_memory(model), x, y, eps=EPS)
    torch.testing.assert_close(found, attack(model, x, y, eps=EPS))


def test_labels_given_as_targets_are_refused():
    model, x, y = linear_case()
    with pytest.raises(InputError, match="labelled as its target"):
        attacks.pgd()(model, x, y, eps=EPS, targets=y)
    assert (y == 0).any()
    assert not attacks.pgd()(model, x, y, eps=EPS, targets=0).equal(x)


def test_results_depend_on_the_seed_but_not_on_the_batch(exact_digits):
    model, x, y = exact_digits
    x, y, attack = x[:10], y[:10], replace(attacks.tmifpe_pgd(steps=8), stop_early=True)
    whole = attack(model, x, y, eps=EPS)
    for size in (1, 7):
        torch.testing.assert_close(attack(model, x, y, eps=EPS, batch_size=size), whole)
    assert not attack(model, x, y, eps=EPS, seed=1).equal(whole)


def test_finished_jobs_make_room_for_waiting_ones(digits):
    model, x, y = digits
    counting = Counting(model)
    Attack(steps=10, stop_early=True)(counting, x, y, eps=0.15, batch_size=16)
    assert sum(counting.backwards) < 0.8 * 10 * len(x)
    assert set(counting.backwards[:-10]) == {16}


def test_without_early_stopping_the_loss_keeps_rising_after_a_success(digits):
    model, x, y = digits
    attack = Attack(update=parts.SignPGD(0.1), steps=12)
    early = margins(model, replace(attack, stop_early=True)(model, x, y, eps=0.3), y)
    late = margins(model, attack(model, x, y, eps=0.3), y)
    assert late.mean() < early.mean() - 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Attack(loss=parts.TMIFPE), "parentheses"),
        (lambda: Attack(update="sign"), "update must be a part"),
        (lambda: Attack(steps=0), "at least 1"),
        (lambda: Attack(keep="last", rivals=9), "keep='best'"),
        (lambda: parts.RGD(step=-1), "above 0"),
        (lambda: parts.Momentum(0.75), "wraps an update rule"),
    ],
)
def test_bad_compositions_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
