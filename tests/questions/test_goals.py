"""Targets and rejection, against the exact worst case of a linear model."""

import json

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

import jostle
from jostle.attacks import APGD, Attack
from tests.linear import exact_margins, linear_case

EPS = 0.08


def least_margins(model, x, safe):
    """min over unsafe classes and the ball of (highest safe logit − that class's logit), by LP."""
    weight, bias = (p.detach().double().numpy() for p in model[1].parameters())
    least = []
    for point, flags in zip(x.double().numpy(), safe.numpy(), strict=True):
        box = [*zip((point - EPS).clip(0), (point + EPS).clip(None, 1), strict=True), (None, None)]
        cost = np.append(np.zeros(len(point)), 1)
        least.append(
            min(
                linprog(
                    cost,
                    np.column_stack([weight[flags] - weight[rival], -np.ones(flags.sum())]),
                    bias[rival] - bias[flags],
                    bounds=box,
                ).fun
                for rival in np.flatnonzero(~flags)
            )
        )
    return torch.tensor(least)


@pytest.fixture(scope="module")
def case():
    return linear_case(count=60)


@pytest.mark.parametrize(("each", "effort"), [(False, "quick"), (True, "default")])
def test_a_sample_falls_exactly_when_its_target_can_be_reached(case, each, effort):
    model, x, y = case
    targets = torch.arange(len(x)) % 5 if each else torch.full_like(y, 2)
    result = jostle.evaluate(model, (x, y), eps=EPS, targets=targets if each else 2, effort=effort)
    asked, exact = y != targets, least_margins(model, x, targets[:, None] != torch.arange(5))
    assert result.survivors.equal(asked & (exact > 0))
    assert [verdict != "left-out" for verdict in result.verdicts] == asked.tolist()
    assert result.judged == asked.sum() < result.count
    assert result.robust_accuracy == int((exact > 0)[asked].sum()) / int(asked.sum())
    clean = model(x).argmax(1)
    assert result.clean_accuracy == pytest.approx(float((clean == y)[asked].float().mean()))
    fell = asked & ~result.survivors
    assert model(result.adversarial).argmax(1)[fell].equal(targets[fell])
    assert "target" in repr(result)


def test_a_sample_that_is_wrong_in_another_way_is_still_attacked(case):
    model, x, _ = case
    first, second, third = model(x).topk(3).indices.unbind(1)
    result = jostle.evaluate(model, (x, third), eps=EPS, targets=second, effort="quick")
    assert result.clean_accuracy == 0
    assert result.predictions.equal(first)
    assert set(result.verdicts) == {"broken", "survived"}


@pytest.mark.parametrize("reject", [4, [0, 4]])
def test_a_rejection_is_no_success(case, reject):
    model, x, y = case
    abstains = torch.isin(torch.arange(5), torch.tensor(reject))
    exact = least_margins(model, x, abstains | (y[:, None] == torch.arange(5)))
    result = jostle.evaluate(model, (x, y), eps=EPS, reject=reject)
    assert result.survivors.equal(exact > 0)
    assert result.clean_rejected == int(abstains[model(x).argmax(1)].sum()) / len(x)
    assert result.to_dict()["clean_rejected"] == result.clean_rejected
    assert result.to_dict()["question"] == "correct or rejected"
    assert result.survivors.sum() > (exact_margins(model, x, y, EPS) > 0).sum()


def test_a_model_that_rejects_everything_is_named(case):
    model, x, y = case

    def refusing(z):
        return torch.cat([model(z), 100 + z[:, :1]], 1)

    result = jostle.evaluate(refusing, (x, y), eps=EPS, reject=5, effort="quick")
    assert (result.robust_accuracy, result.clean_rejected) == (1, 1)
    assert "mostly-rejected" in [warning.code for warning in result.warnings]


def test_a_random_model_is_judged_by_the_goal(case):
    model, x, y = case

    def noisy(z):
        return model(z) + 0.01 * torch.randn(len(z), 5)

    plain, random = (
        jostle.evaluate(one, (x[:20], y[:20]), eps=EPS, reject=4, draws=2, effort="quick")
        for one in (model, noisy)
    )
    assert (plain.survivors != random.survivors).sum() <= 1
    assert abs(plain.clean_rejected - random.clean_rejected) <= 0.05 < plain.clean_rejected


def test_direct_attacks_take_the_same_goals(case):
    model, x, y = case
    exact = least_margins(model, x, (torch.arange(5) == 4) | (y[:, None] == torch.arange(5)))
    found = model(Attack(steps=40, rivals=3)(model, x, y, eps=EPS, reject=4)).argmax(1)
    assert ((found == y) | (found == 4))[exact.abs() > 0.1].equal((exact > 0)[exact.abs() > 0.1])
    unlabelled = torch.zeros_like(y)  # as callers without labels pass them
    steered, labelled = (
        APGD(steps=20)(model, x, one, eps=EPS, targets=2) for one in (unlabelled, y)
    )
    assert steered.equal(labelled)
    assert (model(steered).argmax(1) == 2).sum() > (model(x).argmax(1) == 2).sum()


def test_own_attacks_are_aimed_at_the_targets(case):
    model, x, y = case

    def function(model, x, y, targets):
        return APGD(steps=20)(model, x, y, eps=EPS, targets=targets)

    expected = jostle.evaluate(model, (x, y), eps=EPS, targets=2, effort="quick")
    for attack in (function, APGD(steps=20)):
        result = jostle.evaluate(model, (x, y), eps=EPS, targets=2, attacks=attack, effort="none")
        assert 0 <= result.survivors.sum() - expected.survivors.sum() <= 2
        assert result.verdicts.count("broken") > 5


def test_a_folder_keeps_its_question(case, tmp_path):
    model, x, y = case
    targets = (y + 1) % 5
    ask = {"eps": EPS, "out": tmp_path, "effort": "quick"}
    result = jostle.evaluate(model, (x, y), targets=targets, **ask)
    assert jostle.load_result(tmp_path).question == result.question
    assert json.loads((tmp_path / "result.json").read_text())["question"] == result.question
    check = jostle.verify(tmp_path, model, (x, y))
    assert (check.checked, check.failed) == (result.verdicts.count("broken"), ())
    for other in ({}, {"targets": (y + 2) % 5}, {"reject": 1}):
        with pytest.raises(jostle.InputError, match=r"different run.*targets"):
            jostle.evaluate(model, (x, y), **other, **ask)


def test_a_sample_with_no_class_left_for_a_mistake_is_refused():
    x, y = torch.rand(4, 2), torch.tensor([0, 1, 0, 1])
    with pytest.raises(jostle.InputError, match="use targets"):
        jostle.evaluate(lambda x: x, (x, y), eps=0.1, reject=1)


@pytest.mark.parametrize("targets", [{0, 1}, {0: 1}, iter([0, 1])])
def test_targets_without_an_order_are_refused(targets):
    with pytest.raises(jostle.InputError, match="one for each sample"):
        jostle.evaluate(lambda x: x, (torch.rand(2, 3), [2, 2]), eps=0.1, targets=targets)
