"""The plan of each effort."""

from dataclasses import dataclass, replace

from jostle.search.plan import AuditPlan, Ladder, Plan, SearchAttack, Stage
from jostle.search.repertoire import (
    SWEEP,
    TEN_STEPS,
    autoattack,
    descent,
    polishing,
    random_points,
    random_search,
    restarts,
)
from jostle.threat import Norm

SEARCH_VERSION = 5
"""Raise it when an attack changes, so that no search takes another's outcomes for its own."""

TRACKED_RIVALS = 20
_FEW_FEATURES = 32
_LEAST_NEAREST_AUDITED = 10


@dataclass(frozen=True)
class Situation:
    """All that a plan depends on.

    Attributes:
        audit: The size of its random sample, or 0.
        has_second_opinion: There is a second way to take gradients.
    """

    effort: str
    norm: Norm
    free_features: int
    audit: int = 0
    has_second_opinion: bool = False


def plan_for(situation: Situation) -> Plan:
    plan = _default(situation)
    if situation.effort == "none":
        plan = Plan()
    elif situation.effort == "quick":
        ladders = tuple(replace(one, stages=one.stages[:3]) for one in plan.ladders[:1])
        probe = replace(plan.ladders[1], stages=plan.ladders[1].stages[:1])
        plan = Plan(plan.opening, (*ladders, probe)).with_settings(reach=2.0)
    ensemble = Stage("strongest ensemble", (restarts(100, rivals=3), *autoattack(situation.norm)))
    if situation.effort == "thorough":
        plan = replace(plan, closing=(ensemble,))
    if size := situation.audit:
        plan = replace(
            plan, audit=AuditPlan(ensemble, size, max(_LEAST_NEAREST_AUDITED, size // 4))
        )
    return plan.with_attacks(lambda one: one if one.method._supports(situation.norm) else None)


def _default(situation: Situation) -> Plan:
    apgd_ce, apgd_t, fab, square = autoattack(situation.norm)
    with_gradients = (
        Stage("1-step descent", (descent(1, 0.8),), TRACKED_RIVALS, short=True),
        Stage("5-step descent", (descent(5),), TRACKED_RIVALS, short=True),
        Stage("16-step descent", (descent(16),), TRACKED_RIVALS),
        Stage("first restart", (restarts(32),), 9),
        Stage("short restarts", (restarts(32, 2, first=1), descent(32, step=0.25)), 9),
        Stage("restarts and APGD-T", (restarts(64, 2, first=3), apgd_t, polishing(32)), 5),
        Stage("long restarts", (restarts(64, 7, first=5),), 3),
        Stage("last restarts", (restarts(64, 21, first=5), polishing(32)), 2),
    )
    without_gradients = (
        Stage("gradient-free probe", (random_search(24),)),
        Stage("gradient-free search", (random_search(200),)),
        Stage("long gradient-free search", (random_search(2000),)),
        Stage("Square", (square,)),
    )
    checks: list[tuple[SearchAttack, ...]] = [
        (TEN_STEPS, restarts(10)),
        (TEN_STEPS, restarts(16, rivals=9)),
        (TEN_STEPS, apgd_ce, apgd_t),
        (TEN_STEPS, restarts(32, 7, rivals=9)),
    ]
    if situation.has_second_opinion:
        checks = [(*some, *(replace(one, second_opinion=True) for one in some)) for some in checks]
    if situation.free_features <= _FEW_FEATURES:
        checks = [(*some, random_points(4**n, 16)) for n, some in enumerate(checks)]
    return Plan(
        opening=(Stage("sweep", (SWEEP,), short=True),),
        ladders=(
            Ladder(with_gradients, presumed_gain=0.5),
            Ladder(without_gradients, presumed_gain=0.0, trial=8, needs_gradients=False),
        ),
        checks=tuple(Stage(f"check {number}", some) for number, some in enumerate(checks, 1)),
    )
