"""The plans for a model without gradients: ever longer searches, until one finds nothing new."""

from dataclasses import replace
from typing import Literal

from jostle.search.plan import Ladder, Plan, SearchAttack, Stage
from jostle.search.repertoire import (
    boundary_walk,
    corners,
    linear_fit,
    local_search,
    random_points,
    random_search,
    square,
)

Answers = Literal["labels", "scores", "linear scores"]
"""What a black box gives away."""

_FEW_FEATURES = 64
_WALKS = (1500, 8000, 24_000)  # queries, and fewer in proportion on few features
_MOST_FITTED = 4096  # features, each of which costs a query


def black_box_plan(answers: Answers, features: int, rivals: int, discrete: bool) -> Plan:
    """For `features` that may change. A `discrete` threat keeps every query inside the ball."""
    fits = answers != "labels" and not discrete and features <= _MOST_FITTED
    fit = [linear_fit(features, rivals)] * fits
    walks = answers == "labels" and not discrete
    if features <= _FEW_FEATURES:
        opening = [*fit, corners(4, 16), random_points(8, 16)]
        checks = [
            [local_search(32 << n, 4 << n), local_search(32 << n, warm=True)] for n in range(4)
        ]
    elif walks:
        opening, checks = [corners(1, 16)], [[] for _ in range(4)]
    else:
        opening = [square(500)]
        checks = [fit, [random_search(2000)], [square(5000)], [random_search(10_000)]]
    if walks:
        lengths = (n * min(max(features, 4), _FEW_FEATURES) // _FEW_FEATURES for n in _WALKS)
        checks = [[*some, boundary_walk(n)] for some, n in zip(checks[1:], lengths, strict=True)]
    checks = [attacks for attacks in checks if attacks]
    if not (fits and answers == "linear scores"):
        return Plan(
            _stages("first queries", [opening]), (), _stages("check", checks), len(checks) - 1
        )
    # The fit is exact, unless a light search can still lower some margin.
    light = local_search(16, warm=True)
    probe = Ladder(_stages("probe", [[light]]), 0.0, 1.0, trial=8, needs_gradients=False)
    checks = [[light, replace(light, name="16 queries from a corner", warm=False)], *checks]
    plan = Plan(_stages("linear fit", [fit]), (probe,), _stages("check", checks))
    return plan.with_settings(spare_passes=0)


def _stages(name: str, lists: list[list[SearchAttack]]) -> tuple[Stage, ...]:
    numbered = enumerate(lists, 1)
    return tuple(Stage(f"{name} {n}" if lists[1:] else name, tuple(one)) for n, one in numbered)
