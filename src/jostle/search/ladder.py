"""The default search: a cheap look at everything, then ever more work on what came close."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.results.store import Table
from jostle.search import moves
from jostle.search.moves import Move
from jostle.search.state import Search
from jostle.threat import Norm


@dataclass(frozen=True)
class Reach:
    """The pairs that score under `limit`, and whatever their scores, the nearest `share` of the
    survivors and at least `count` of them: flat gradients inflate scores but keep their order."""

    limit: float
    share: float = 0.0
    count: int = 0


RIVALS = 9
NEAR_SHARE = 0.1
"""These survivors face all tracked rivals, since a score says little before its pair is tried."""
WIDEN = 2.0
"""A pair that breaks extends the reach to this multiple of its score."""

SWEEP = moves.descent("sweep", 4, softness=0.25)
RUNGS = [
    (moves.rung(2, softness=0.1), Reach(0.7, 0.25, 16)),
    (moves.rung(6, softness=0.2), Reach(0.25, 0.12, 12)),
    (moves.rung(16, softness=0.04), Reach(0.08, 0.05, 6)),
]
QUICK_RUNGS = 2
L1_RUNG = (moves.sparse_rung(8), Reach(0.25, 0.12, 12))

# Which softness suits a sample cannot be told beforehand, so restarts come in several variants.
RESTART_SOFTNESS = (0.3, 0.0, 0.6, 0.12)
RESTART_PARTS = (1.0, 0.6, 0.5, 0.4)  # of the reach, for each variant
RESTART_STEPS = (30, 60)  # at first, and once a restart has broken a sample
FIRST_RESTARTS = Reach(0.025, 0.03, 4)
SCATTER_REACH = 4.0
IDLE_ROUNDS = 2


@dataclass(frozen=True)
class Lessons:
    """What attacks on pairs showed about the model, in scores."""

    farthest_broken: float | None
    scatter: float
    """Nine in ten of the attacks ended within this of their pair's earlier best."""


def sweep(search: Search) -> Table:
    return search.attack(SWEEP, search.ledger.survivors())


def climb_rungs(search: Search, quick: bool = False) -> None:
    for move, reach in RUNGS[: QUICK_RUNGS if quick else None]:
        _attack_pairs(search, move, reach)
    if search.bench.threat.norm is Norm.L1:
        _attack_pairs(search, *L1_RUNG)


def restart_until_idle(search: Search) -> bool:
    """Restart the nearest pairs, for longer while that gains. False if the budget ended it.

    After the first round the model sets the reach. Where restarts all end alike, few pairs are
    worth another. Where they scatter, there are many basins, and far pairs may have a deep one.
    """
    reach, idle, steps = FIRST_RESTARTS, 0, RESTART_STEPS[0]
    while idle < IDLE_ROUNDS and search.ledger.open.any():
        move = moves.restart(steps, *RESTART_SOFTNESS)
        if not search.affordable(move):
            return idle > 0
        lessons = _attack_pairs(search, move, reach, RESTART_PARTS)
        limit = SCATTER_REACH * lessons.scatter
        if lessons.farthest_broken is None:
            idle, reach = idle + 1, Reach(limit)
        else:
            idle, steps = 0, RESTART_STEPS[1]
            reach = Reach(max(limit, WIDEN * lessons.farthest_broken), count=2)
    return True


def _attack_pairs(
    search: Search, move: Move, reach: Reach, parts: tuple[float, ...] = (1.0,)
) -> Lessons:
    """Attack each pair within reach once with each variant, which has its `parts` of the reach."""
    ledger = search.ledger
    limits = torch.tensor([_limit(search, reach, part) for part in parts], dtype=ledger.least.dtype)
    tried = torch.zeros(*ledger.least.shape, len(parts), dtype=torch.bool)
    farthest, changes = None, [torch.zeros(0)]
    while True:
        scores, drops, before = ledger.scores(), ledger.drops(), ledger.least.clone()
        ranks = scores.argsort(dim=1, stable=True).argsort(1)
        due = (scores[..., None] <= limits) & _eligible(search, ranks)[..., None] & ~tried
        if len(parts) == 1 and not tried.any():  # the nearest rival often settles a sample alone
            due &= (ranks == 0)[..., None]
        order = scores[..., None].expand_as(due)[due].argsort(stable=True)
        samples, slots, variants = due.nonzero()[order[: search.affordable(move)]].T
        if not len(samples):
            break
        tried[samples, slots, variants] = True
        outcome = search.attack(move, samples, ledger.rivals[samples, slots], variants)
        after = outcome["rival_margins"].gather(1, slots[:, None])[:, 0]
        changes.append((after - before[samples, slots]).abs() / drops[samples])
        if (broken := outcome["broken"]).any():
            nearest_success = torch.zeros_like(drops).scatter_reduce(
                0, samples[broken], scores[samples, slots][broken], "amin", include_self=False
            )
            farthest = max(farthest or 0.0, float(nearest_success.max()))
            limits = limits.maximum(WIDEN * farthest * torch.tensor(parts))
    ordered = torch.cat(changes).nan_to_num(0, 0).sort().values
    return Lessons(farthest, float(ordered[len(ordered) * 9 // 10]) if len(ordered) else 0.0)


def _limit(search: Search, reach: Reach, part: float) -> float:
    ledger = search.ledger
    floor = ledger.nearest(max(reach.count, math.ceil(part * reach.share * int(ledger.open.sum()))))
    return max(part * reach.limit, float(ledger.scores()[floor[-1]].min()) if len(floor) else 0.0)


def _eligible(search: Search, ranks: Tensor) -> Tensor:
    ledger = search.ledger
    eligible = ranks < RIVALS
    eligible[ledger.nearest(math.ceil(NEAR_SHARE * int(ledger.open.sum())))] = True
    return eligible & ledger.open[:, None]
