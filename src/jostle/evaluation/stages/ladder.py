"""The default search: after the sweep, ever more work on the ever fewer pairs that are close."""

import math
from dataclasses import replace
from itertools import cycle

from torch import Tensor

from jostle.evaluation import notices, repertoire
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.search import Search
from jostle.evaluation.stages.pairs import Lessons, Threshold, attack_pairs
from jostle.threat import L1

RUNGS = [
    (
        repertoire.targeted(1, softness=0.8),
        Threshold(1.3, 0.25, 16, past_broken=1.5, past_gain=4.5),
    ),
    (repertoire.targeted(5, softness=0.5), Threshold(0.2, 0.12, 12, past_gain=3.5)),
    (repertoire.targeted(16, softness=0.5), Threshold(0.04, 0.04, 6, past_gain=3.5)),
]
QUICK_RUNGS = 2
L1_RUNG = (repertoire.sparse(8), Threshold(0.25, 0.12, 12))
UNTRACKED_RUNG = (repertoire.descent("16-step untargeted", 16, softness=0.5), 0.2)

# Which softness suits a sample cannot be told beforehand, so restarts come in several variants.
# One is hard, since all rungs lean towards the basins that soft ReLUs lead to.
SHORT_RESTART = repertoire.restart(32, 0.6, 0.0, 2.0)
SHORT_REACH = Threshold(0.03, 0.02, 4, past_broken=1.2, parts=(1.0, 0.7, 0.15))
SHORT_PAST_GAIN = 2.0
LONG_RESTARTS = (
    repertoire.restart(64, 0.5, 1.2, 0.2, 4.0),
    repertoire.restart(64, 0.6, 0.0, 8.0, 2.0),
)
LONG_REACH = Threshold(0.006, past_broken=1.0, parts=(1.0, 0.6, 0.4, 0.25))
USUAL_SCATTER = 0.002
MOST_PAST_SCATTER = (2.0, 6.0)  # before and after a restart has broken a sample
IDLE_ROUNDS = 3
GRADIENT_FREE = ((100, 1.0), (1000, 0.4), (5000, 0.08))  # queries, share of the survivors
FEW_SURVIVORS = 0.05


def climb_quickly(search: Search) -> None:
    if search.gradients.missing:
        search_without_gradients(search, FEW_SURVIVORS)
    else:
        _climb(search, RUNGS[:QUICK_RUNGS])


def climb(search: Search) -> None:
    if search.gradients.missing:
        search_without_gradients(search)
        return
    lessons = _climb(search, RUNGS)
    attack, limit = UNTRACKED_RUNG
    attack_within_budget(search, attack, search.ledger.near_an_untracked_class(limit))
    if not _restart_until_idle(search, lessons[-1]) and search.request.effort != "thorough":
        search.warn(notices.still_finding())


def search_without_gradients(search: Search, share: float = 1.0) -> None:
    """Ever longer random search on ever fewer of the nearest `share` of the survivors."""
    for queries, part in GRADIENT_FREE:
        nearest = search.ledger.nearest(math.ceil(share * part * int(search.ledger.open.sum())))
        attack_within_budget(search, repertoire.square("gradient-free search", queries), nearest)


def attack_within_budget(search: Search, attack: NamedAttack, samples: Tensor) -> None:
    samples = samples[search.ledger.open[samples]][: search.affordable(attack)]
    if len(samples) and attack.method._supports(search.threat.norm):
        search.attack(attack, search.jobs(samples))


def _climb(search: Search, rungs: list[tuple[NamedAttack, Threshold]]) -> list[Lessons]:
    lessons = [attack_pairs(search, *rung, nearest_first=True) for rung in rungs]
    if search.threat.norm is L1:
        attack_pairs(search, *L1_RUNG, nearest_first=True)
    return lessons


def _restart_until_idle(search: Search, last_rung: Lessons) -> bool:
    """False if the budget ended a search that was still gaining."""
    limit = max(SHORT_REACH.limit, SHORT_PAST_GAIN * last_rung.gain)
    lessons = attack_pairs(search, SHORT_RESTART, replace(SHORT_REACH, limit=limit))
    paid = lessons.broke
    idle, owed = 0, 1 + paid  # rounds that run however alike the restarts end
    for repeat, restart in enumerate(cycle(LONG_RESTARTS)):
        attack = replace(restart, repeat=repeat)
        worth = min(_worth_another(lessons, paid), limit if idle else math.inf)
        limit = max(worth, LONG_REACH.limit if owed > 0 else 0.0)
        if idle == IDLE_ROUNDS or limit < LONG_REACH.limit or not search.ledger.open.any():
            break
        if not search.affordable(attack):
            return idle > 0
        lessons = attack_pairs(
            search, attack, replace(LONG_REACH, limit=limit, count=int(lessons.broke))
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
