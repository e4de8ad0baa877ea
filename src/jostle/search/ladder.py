"""The default search: after the sweep, ever more work on the ever fewer pairs that are close."""

import math
from dataclasses import replace
from itertools import cycle

from jostle.search import moves
from jostle.search.finishing import attack_within_budget
from jostle.search.pairs import Lessons, Reach, attack_pairs
from jostle.search.state import Search
from jostle.threat import Norm

RUNGS = [
    (moves.rung(1, softness=0.8), Reach(1.3, 0.25, 16, past_broken=1.5, past_gain=4.5)),
    (moves.rung(5, softness=0.5), Reach(0.2, 0.12, 12, past_gain=3.5)),
    (moves.rung(16, softness=0.5), Reach(0.04, 0.04, 6, past_gain=3.5)),
]
QUICK_RUNGS = 2
L1_RUNG = (moves.sparse_rung(8), Reach(0.25, 0.12, 12))
UNTRACKED_RUNG = (moves.descent("16-step untargeted rung", 16, softness=0.5), 0.2)

# Which softness suits a sample cannot be told beforehand, so restarts come in several variants.
# One is hard, since all rungs lean towards the basins that soft ReLUs lead to.
SHORT_RESTART = moves.restart(32, 0.6, 0.0, 2.0)
SHORT_REACH = Reach(0.03, 0.02, 4, past_broken=1.2, parts=(1.0, 0.7, 0.15))
SHORT_PAST_GAIN = 2.0
LONG_RESTARTS = (moves.restart(64, 0.5, 1.2, 0.2, 4.0), moves.restart(64, 0.6, 0.0, 8.0, 2.0))
LONG_REACH = Reach(0.006, past_broken=1.0, parts=(1.0, 0.6, 0.4, 0.25))
USUAL_SCATTER = 0.002
MOST_PAST_SCATTER = (2.0, 6.0)  # before and after a restart has broken a sample
IDLE_ROUNDS = 3


def climb(search: Search, quick: bool = False) -> bool:
    """False if the budget ended a search that was still gaining."""
    for move, reach in RUNGS[: QUICK_RUNGS if quick else None]:
        lessons = attack_pairs(search, move, reach, nearest_first=True)
    if search.bench.threat.norm is Norm.L1:
        attack_pairs(search, *L1_RUNG, nearest_first=True)
    if quick:
        return True
    move, limit = UNTRACKED_RUNG
    attack_within_budget(search, move, search.ledger.near_an_untracked_class(limit))
    return _restart_until_idle(search, lessons)


def _restart_until_idle(search: Search, last_rung: Lessons) -> bool:
    limit = max(SHORT_REACH.limit, SHORT_PAST_GAIN * last_rung.gain)
    lessons = attack_pairs(search, SHORT_RESTART, replace(SHORT_REACH, limit=limit))
    paid = lessons.broke
    idle, owed = 0, 1 + paid  # rounds that run however alike the restarts end
    for move in cycle(LONG_RESTARTS):
        worth = min(_worth_another(lessons, paid), limit if idle else math.inf)
        limit = max(worth, LONG_REACH.limit if owed > 0 else 0.0)
        if idle == IDLE_ROUNDS or limit < LONG_REACH.limit or not search.ledger.open.any():
            break
        if not search.affordable(move):
            return idle > 0
        lessons = attack_pairs(
            search, move, replace(LONG_REACH, limit=limit, count=int(lessons.broke))
        )
        if lessons.cut_short:
            return idle > 0 and not lessons.broke
        idle, owed, paid = (0, 2, True) if lessons.broke else (idle + 1, owed - 1, paid)
    return True


def _worth_another(restarts: Lessons, paid: bool) -> float:
    """The score up to which another restart may pay.

    Where restarts all end alike, it is tiny. Where they scatter, there are many basins, and a pair
    that is several scatters away may have a deep one.
    """
    return restarts.scatter * min(MOST_PAST_SCATTER[paid], restarts.scatter / USUAL_SCATTER)
