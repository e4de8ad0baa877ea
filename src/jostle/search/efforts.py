"""The plan of each effort."""

import math
from dataclasses import dataclass, replace

from jostle.parts import TMIFPE
from jostle.search.black_box_plans import Answers, black_box_plan
from jostle.search.plan import AuditPlan, Ladder, Plan, SearchAttack, Stage
from jostle.search.repertoire import (
    SWEEP,
    TEN_STEPS,
    autoattack,
    descent,
    local_search,
    polishing,
    random_points,
    random_search,
    restarts,
)
from jostle.threat import Norm

SEARCH_VERSION = 5
"""Raise it when an attack changes, so that no search takes another's outcomes for its own."""

TRACKED_RIVALS = 200
"""A far rival can be the most sensitive one. Memory can grow with the square of this number."""
"""The rivals of least clean margin get slots. Another gets one only by leading them all."""

_FEW_FEATURES = 32
_LEAST_NEAREST_AUDITED = 10


@dataclass(frozen=True)
class Situation:
    """All that a plan depends on.

    Attributes:
        rivals: How many of them each sample has a slot for.
        discrete: The threat counts features, or keeps some to whole numbers.
        audit: The size of its random sample, or 0.
        has_second_opinion: There is a second way to take gradients.
        has_categories: The threat has groups of one-hot columns.
        black_box: What the model answers, if it has no gradients.
    """

    effort: str
    norm: Norm
    free_features: int
    rivals: int
    discrete: bool = False
    audit: int = 0
    has_second_opinion: bool = False
    has_categories: bool = False
    black_box: Answers | None = None


def plan_for(situation: Situation) -> Plan:
    plan, quick, strongest = (_without_gradients if situation.black_box else _usual)(situation)
    plan = {"none": Plan(), "quick": quick}.get(situation.effort, plan)
    ensemble = Stage("strongest ensemble", strongest)
    if situation.effort == "thorough":
        plan = replace(plan, closing=(ensemble,))
    if situation.audit:
        nearest = max(_LEAST_NEAREST_AUDITED, situation.audit // 4)
        plan = replace(plan, audit=AuditPlan(ensemble, situation.audit, nearest))
    return plan.with_attacks(lambda one: one if one.method._supports(situation.norm) else None)


def _usual(situation: Situation) -> tuple[Plan, Plan, tuple[SearchAttack, ...]]:
    """The default plan, the quick one, and the attacks of the thorough effort and the audit."""
    plan = _default(situation)
    descents, probe = (
        replace(ladder, stages=ladder.stages[:count])
        for ladder, count in zip(plan.ladders, (3, 1), strict=True)
    )
    # No check would notice that the scores mislead, so every descent is at least tried.
    descents = replace(descents, stages=tuple(replace(one, trial=4) for one in descents.stages))
    quick = Plan(plan.opening, (descents, probe)).with_settings(reach=2.0, threshold=1.0)
    return plan, quick, (restarts(64, 7, rivals=3), *autoattack(situation.norm))


def _without_gradients(situation: Situation) -> tuple[Plan, Plan, tuple[SearchAttack, ...]]:
    """As `_usual`. The quick plan keeps one check, which tells whether it ended too soon."""
    assert situation.black_box
    plan = black_box_plan(
        situation.black_box, situation.free_features, situation.rivals, situation.discrete
    )
    strongest = tuple(replace(one, restarts=one.restarts * 2) for one in plan.checks[-1].attacks)
    return plan, replace(plan, checks=plan.checks[:1]), strongest


def _default(situation: Situation) -> Plan:
    apgd_t, square = autoattack(situation.norm, apgd_steps=62)[1::2]  # as long as the restarts
    with_gradients = (
        Stage("1-step descent", (descent(1, 0.8),), TRACKED_RIVALS, short=True),
        Stage("5-step descent", (descent(5),), TRACKED_RIVALS, short=True),
        _ranked("16-step descent", TRACKED_RIVALS, descent(16)),
        _ranked("first restarts", 9, restarts(24, 2), polishing(24)),
        _ranked("short restarts", 5, restarts(32, 3, first=2)),
        _ranked("restarts and APGD-T", 3, restarts(64, 2, first=5), apgd_t, polishing(32)),
        _ranked("long restarts", 2, restarts(64, 7)),
        _ranked("last restarts", 1, restarts(64, 14), polishing(32)),
    )
    without_gradients = (
        Stage("gradient-free probe", (random_search(24),), trial=8),
        Stage("gradient-free search", (random_search(200),)),
        Stage("long gradient-free search", (random_search(2000),)),
        Stage("Square", (square,)),
    )
    opening = [Stage("sweep", (SWEEP,), short=True)]
    if situation.has_categories:  # a gradient says little about so long a step
        opening.append(Stage("change of categories", (local_search(32, 4),)))
    return Plan(
        opening=tuple(opening),
        ladders=(
            Ladder(with_gradients, presumed_gain=0.5, carry=0.5),
            Ladder(
                without_gradients,
                presumed_gain=0.0,
                carry=2.0,  # a longer random search gains more, where a longer descent gains less
                # Where the threat itself has steps, such gains say nothing about the gradients.
                alarming_gain=math.inf if situation.discrete else 0.02,
                needs_gradients=False,
            ),
        ),
        checks=_checks(situation),
        # A threat in whole steps has so many optima that one restart says little.
        required_checks=2 if situation.discrete else 1,
    )


def _ranked(name: str, rivals: int, *attacks: SearchAttack) -> Stage:
    """Make a stage whose jobs may give up. Those of the checks never do, and so they test that."""
    return Stage(name, tuple(replace(one, gives_up=True) for one in attacks), rivals)


def _checks(situation: Situation) -> tuple[Stage, ...]:
    """With fewer rivals each gets more restarts, so that a check is no weaker on two classes."""
    rivals, apgd = min(9, situation.rivals), autoattack(situation.norm)[:2]
    has_apgd = apgd[0].method._supports(situation.norm)
    checks = [
        (TEN_STEPS, restarts(10, loss=TMIFPE())),
        (TEN_STEPS, restarts(16, 18 // rivals, rivals)),
        (TEN_STEPS, *(apgd if has_apgd else [restarts(64, 18 // rivals, rivals)])),
        (TEN_STEPS, restarts(32, 45 // rivals, rivals)),
    ]
    if situation.has_second_opinion:
        checks = [(*some, *(replace(one, second_opinion=True) for one in some)) for some in checks]
    if situation.free_features <= _FEW_FEATURES or situation.discrete:
        checks = [(*some, random_points(4**n, 16)) for n, some in enumerate(checks)]
    if situation.has_categories:
        checks = [(*some, local_search(32, 2**n)) for n, some in enumerate(checks)]
    return tuple(Stage(f"check {number}", some) for number, some in enumerate(checks, 1))
