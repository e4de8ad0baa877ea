"""The policy, on made-up attacks whose gains are known. No model is involved."""

from dataclasses import replace

import pytest
import torch

import jostle
from jostle.engine import Outcomes
from jostle.search import policy
from jostle.search.evidence import Evidence
from jostle.search.plan import Ladder, Plan, SearchAttack, Stage


def stage(name, cost, rivals=0):
    return Stage(name, (SearchAttack(name, jostle.Attack(), cost),), rivals)


PLAN = Plan(
    opening=(stage("sweep", 3),),
    ladders=(Ladder((stage("cheap", 10, 1), stage("dear", 100, 1)), presumed_gain=0.1, carry=0.5),),
    checks=(stage("weak", 40), stage("strong", 400), stage("strongest", 4000)),
)


def search(scores, gains, plan=PLAN, seed=0, waves=None):
    """The sweep lowers every margin by 1, to its score. `gains` says how far each stage gets."""
    count, scores = len(scores), scores.double()
    none, waves = torch.zeros_like(scores), [] if waves is None else waves
    evidence = Evidence.before_attacks(
        none == 0, count, none[:, None].int(), scores[:, None] + 1, none, none
    )
    while rounds := policy.next_rounds(plan, evidence, seed):
        waves.append([round_.stage.name for round_ in rounds])
        for round_ in rounds:
            samples = round_.samples
            margins = (scores - gains.get(round_.stage.name, 0))[samples]
            seen = {"margin": margins, "rival_margins": margins[:, None], "broken": margins < 0}
            evidence = evidence.add(round_, Outcomes.blank(samples, samples, **seen))
    return evidence


def met(evidence, name):
    return evidence.trials[name].met[:, 0] if name in evidence.trials else torch.tensor([False])


SCORES = torch.linspace(0.001, 2, 2000)


@pytest.mark.parametrize("gain", [0.05, 0.2])
def test_a_stage_goes_as_far_as_its_gain_reaches(gain):
    evidence = search(SCORES, {"cheap": gain})
    assert evidence.standing.equal(gain <= SCORES)
    assert met(evidence, "cheap")[2.4 * gain > SCORES].all()
    assert not met(evidence, "cheap")[5 * gain < SCORES].any()


def test_a_stage_that_gains_nothing_soon_ends():
    assert 0 < met(search(SCORES, {"cheap": 0.1}), "dear").sum() < 30


def test_a_target_climbs_the_ladder_in_order():
    evidence = search(SCORES, {"cheap": 0.01, "dear": 0.2}, PLAN.with_settings(threshold=1.0))
    assert evidence.standing.equal(SCORES >= 0.2)
    assert met(evidence, "dear").sum() > 500
    assert met(evidence, "cheap")[met(evidence, "dear")].all()


def test_only_a_round_of_few_jobs_is_joined_by_the_next_stage():
    few, many = [], []
    search(SCORES[::100], {"cheap": 0.1}, waves=few)
    search(SCORES, {"cheap": 0.1}, waves=many)
    assert few[1] == ["cheap", "dear"]
    assert many[1] == ["cheap"]


def test_a_stage_of_far_more_steps_waits_for_its_turn():
    long = Stage("long", (SearchAttack("long", jostle.Attack(steps=100), 200),), 1)
    ladder, waves = replace(PLAN.ladders[0], stages=(PLAN.ladders[0].stages[0], long)), []
    search(SCORES[::100], {"cheap": 0.1}, replace(PLAN, ladders=(ladder,)), waves=waves)
    assert ["long"] in waves
    assert all(len(wave) == 1 for wave in waves)


def test_samples_whose_margins_never_moved_climb_the_whole_ladder():
    assert met(search(SCORES[:100], dict.fromkeys(["sweep", "cheap", "dear"], -1)), "dear").all()


def test_a_check_that_passes_bounds_one_point_and_ignores_the_scores():
    evidence = search(SCORES, {"cheap": 0.01})
    check = policy.last_check(PLAN, evidence)
    assert (check.attack, check.broken) == ("weak", 0)
    assert 0.009 < check.bound <= 0.01
    assert check.checked < 400
    assert SCORES[met(evidence, "weak")].mean() == pytest.approx(1, abs=0.1)


def test_a_large_set_gets_a_tighter_bound():
    scores = torch.linspace(0.001, 2, 100_000)
    assert policy.last_check(PLAN, search(scores, {"cheap": 0.1})).bound < 0.003


def test_a_break_sends_the_check_to_all_and_calls_a_stronger_one():
    hidden = (torch.arange(2000) % 20 == 0) * 3.0
    evidence = search(SCORES, {"cheap": 0.01, "weak": hidden})
    assert not evidence.standing[hidden > 0].any()
    assert policy.last_check(PLAN, evidence).attack == "strong"
    assert met(evidence, "dear").sum() > met(search(SCORES, {"cheap": 0.01}), "dear").sum()


def test_a_fall_beyond_the_reach_refutes_the_ranking_without_a_break():
    far = SCORES > 1.5
    evidence = search(SCORES, {"cheap": 0.01, "weak": 1.0 * far, "strong": 2.1 * far})
    assert evidence.trials["weak"].broken == 0
    assert not evidence.standing[far].any()


def test_a_break_by_a_later_ladder_calls_a_stronger_check():
    other = Ladder((replace(stage("other", 25), trial=8),), presumed_gain=0.0, carry=1.0)
    plan = replace(PLAN, ladders=(*PLAN.ladders, other))
    for gain, last in ((0.01, "weak"), (0.02, "strong")):
        evidence = search(SCORES, {"cheap": 0.01, "other": gain}, plan)
        assert policy.last_check(plan, evidence).attack == last


@pytest.mark.parametrize(("count", "last"), [(1, "strongest"), (10, "strong"), (100, "weak")])
def test_few_survivors_get_more_work(count, last):
    check = policy.last_check(PLAN, search(torch.full((count,), 50.0), {}))
    assert (check.attack, check.checked, check.bound) == (last, count, 0)


def test_the_bound_holds_with_its_confidence_over_repeated_checks():
    """Each check has just more to find than it may miss, which is the worst case."""
    plan, rows = replace(PLAN, ladders=(Ladder((), 0, 0),)), torch.arange(1000)
    gains = {one.name: 9.0 * (rows // 11 == n) for n, one in enumerate(plan.checks)}
    wrong = 0
    for seed in range(300):
        evidence = search(torch.ones(1000), gains, plan, seed)
        check = policy.last_check(plan, evidence)
        wrong += (evidence.standing & (gains[check.attack] > 0)).sum() > 1000 * check.bound
    assert 0 < wrong <= 0.05 * 300
