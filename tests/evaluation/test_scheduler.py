"""The rule, on made-up attacks whose gains are known."""

import math
from dataclasses import replace

import pytest
import torch
from jostle.evaluation.ledger import Ledger
from jostle.evaluation.scheduler import Offer, Scheduler

import jostle
from jostle.engine import Outcomes
from jostle.evaluation import scheduler

SCORES = torch.linspace(0.001, 2, 2000, dtype=torch.float64)


def swept():
    """Every margin has fallen by 1, so a margin is its own score."""
    zeros = torch.zeros_like(SCORES)
    ledger = Ledger._fresh(zeros[:, None].int(), SCORES[:, None] + 1, zeros, zeros == 0, zeros)
    ledger.least[:, 0] = ledger.margin[:] = SCORES
    return ledger


def spend(gain_of, cost=10, worth=1e-5, expected=0.01, **options):
    """Returns who got a job."""
    ledger, attacked = swept(), torch.zeros(len(SCORES), dtype=torch.int64)

    def run(samples, slots):
        attacked[samples] += 1
        ledger.charged[samples, 0] += cost
        return Outcomes.blank(samples, samples, margin=SCORES[samples] - gain_of(samples))

    Scheduler(ledger, worth).spend(Offer(run, cost, False, **options), expected)
    assert attacked.max() <= 1
    return attacked.bool()


@pytest.mark.parametrize("cost", [3, 100, 5000])
@pytest.mark.parametrize("gain", [0.05, 0.2])
def test_a_job_runs_where_its_chance_is_worth_its_passes(gain, cost):
    chance = (scheduler.SAFETY * gain / SCORES) ** scheduler.POWER
    assert spend(lambda _: gain, cost).equal(chance / cost > 1e-5)


def test_an_attack_that_gains_nothing_gets_a_short_trial_on_the_nearest():
    count = int((attacked := spend(lambda _: 0.0, expected=0.1)).sum())
    assert attacked[:count].all()
    assert scheduler.HALF_LIFE < count < scheduler.HALF_LIFE * math.log2(1000)


def test_one_large_gain_far_down_the_ranking_widens_the_search():
    sentinel = torch.arange(len(SCORES)) == 1500
    attacked = spend(lambda samples: 0.3 * sentinel[samples], regardless=sentinel)
    assert attacked[SCORES < 0.3].all()


def test_an_attack_that_costs_more_than_a_break_is_worth_never_runs():
    assert not spend(lambda _: 1.0, cost=50, worth=1 / 40, regardless=SCORES > 0).any()


def test_the_budget_goes_to_the_nearest():
    assert spend(lambda _: 1.0, cost=10, budget=1).equal(torch.arange(len(SCORES)) < 200)


def test_an_attack_is_not_credited_with_what_a_single_step_would_gain():
    ledger = swept()

    def offer(gain, cost, **options):
        def run(samples, slots):
            margins = (SCORES[samples] - gain).clamp_min(1e-6)
            ledger.least[samples, 0] = ledger.least[samples, 0].minimum(margins)
            blank = Outcomes.blank(samples, samples, margin=margins)
            return replace(blank, rival_margins=margins[:, None])

        return Offer(run, cost, True, **options)

    rule, far = Scheduler(ledger, 1e-5), torch.arange(len(SCORES)) == 1500
    rule.spend(step := offer(0.1, 3, first=True), 0.01)
    assert not step.trial.tried[far].any()
    rule.spend(descent := offer(0.11, 11, regardless=far), 0.01)
    assert descent.trial.tried[far].all()
    assert descent.trial.gains.max() < 0.011


def test_restarts_in_one_batch_find_what_they_find_in_turn_in_fewer_calls(digits, monkeypatch):
    model, x, y = digits

    def evaluate():
        calls = []
        with model.register_forward_pre_hook(lambda *_: calls.append(None)):
            return jostle.evaluate(model, (x, y), eps=0.15), len(calls)

    together, few = evaluate()
    monkeypatch.setattr(Scheduler, "foresee", lambda *_: iter(()))
    in_turn, many = evaluate()
    assert together.survivors.equal(in_turn.survivors)
    torch.testing.assert_close(together.margins, in_turn.margins, atol=1e-3, rtol=0)
    assert few <= many - 33
