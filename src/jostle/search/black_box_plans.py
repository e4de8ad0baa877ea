"""The plans for a model without gradients: ever longer searches, until one finds nothing new."""

from dataclasses import replace
from typing import Literal

from jostle.attacks.boundary_walk import BoundaryWalk
from jostle.search.plan import Factors, Ladder, Plan, SearchAttack, Stage
from jostle.search.repertoire import (
    corners,
    linear_fit,
    local_search,
    random_points,
    random_search,
    square,
)

Answers = Literal["labels", "scores", "linear scores"]
"""What a black box gives away."""

FEW_FEATURES = 64
_MOST_FITTED = 4096  # features, each of which costs a query
_WALKS = ((4, 1000), (12, 4000), (24, 10_000), (48, 20_000))
"""For each stage, the queries of one walk for each feature, and the most of all its walks."""


def black_box_plan(answers: Answers, features: int, rivals: int, discrete: bool) -> Plan:
    """For `features` that may change. A `discrete` threat has no slopes to fit."""
    fits = answers != "labels" and not discrete and features <= _MOST_FITTED
    fit = [linear_fit(features, rivals)] * fits
    if features <= FEW_FEATURES:
        opening = [*fit, corners(4, 16), random_points(8, 16), local_search(32, 4)]
        checks = [
            [local_search(32 << n, 4 << n), local_search(32 << n, warm=True)] for n in (1, 2, 3)
        ]
    elif answers == "labels":
        opening, checks = [corners(1, 16)], [[], [], []]
    else:
        opening = [square(500)]
        checks = [[*fit, random_search(2000)], [square(5000)], [random_search(10_000)]]
    # Scores get the walks too, since they can be flat or misleading.
    for attacks, (length, budget) in zip([opening, *checks], _WALKS, strict=True):
        attacks.append(_boundary_walks(features, length, budget))
    if not (fits and answers == "linear scores"):
        return Plan(
            _stages("first queries", [opening]), (), _stages("check", checks), len(checks) - 1
        )
    # The fit is exact, unless a light search can still lower some margin.
    light = local_search(16, warm=True)
    probe = Ladder((Stage("probe", (light,), trial=8),), 0.0, 1.0, needs_gradients=False)
    checks = [[light, replace(light, name="16 queries from a corner", warm=False)], *checks]
    plan = Plan(_stages("linear fit", [fit]), (probe,), _stages("check", checks))
    return plan.with_settings(spare_passes=0)


def _boundary_walks(features: int, length: int, budget: int) -> SearchAttack:
    """From two to eight, since each ends at the boundary of one class."""
    queries = min(length * max(features, 8), budget // 2)
    runs, method = min(8, budget // queries), BoundaryWalk(queries, max(features, 1))
    name = f"{runs} boundary walks of {queries:,} queries"
    return SearchAttack(name, method, queries, restarts=(Factors(),) * runs)


def _stages(name: str, lists: list[list[SearchAttack]]) -> tuple[Stage, ...]:
    numbered = enumerate(lists, 1)
    return tuple(Stage(f"{name} {n}" if lists[1:] else name, tuple(one)) for n, one in numbered)
