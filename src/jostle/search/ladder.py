"""The default search: a cheap look at everything, then ever more work on what came close."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.results.store import Table
from jostle.search import moves
from jostle.search.moves import Move
from jostle.search.state import Search

RIVALS = 9
WIDEN = 2.0
"""A pair that breaks extends the reach to this multiple of its score."""


@dataclass(frozen=True)
class Reach:
    """The pairs that score under `limit`, and whatever their scores, the nearest `share` of the
    survivors and at least `count` of them: flat gradients inflate scores but keep their order."""

    limit: float
    share: float
    count: int


SWEEP = moves.descent("sweep", 4, softness=0.25)
RUNGS = [
    (moves.rung(2, softness=0.1), Reach(0.6, 0.25, 16)),
    (moves.rung(10, softness=0.12), Reach(0.15, 0.12, 12)),
]
RESTART_REACH = Reach(0.03, 0.04, 4)
RESTART_STEPS = (30, 60, 120)
RESTART_SOFTNESS = (0.1, 0.3)
IDLE_ROUNDS = 2


def sweep(search: Search) -> Table:
    return search.attack(SWEEP, search.ledger.survivors())


def climb(search: Search, move: Move, reach: Reach) -> float | None:
    """Attack each pair within reach once. Returns the farthest score that broke, if any did."""
    ledger = search.ledger
    floor = ledger.nearest(max(reach.count, math.ceil(reach.share * int(ledger.open.sum()))))
    if not len(floor):
        return None
    limit = max(reach.limit, float(ledger.scores()[floor[-1]].min()))
    tried = torch.zeros_like(ledger.least, dtype=torch.bool)
    farthest = None
    while True:
        scores = ledger.scores()
        samples, slots = _next_pairs(scores, tried, limit, search.affordable(move))
        if not len(samples):
            return farthest
        tried[samples, slots] = True
        broken = search.attack(move, samples, ledger.rivals[samples, slots])["broken"]
        if broken.any():
            # Jobs are sorted by score, so a sample's first success is its nearest.
            first = {int(samples[job]): job for job in reversed(broken.nonzero()[:, 0].tolist())}
            job = max(first.values())
            farthest = max(farthest or 0.0, float(scores[samples[job], slots[job]]))
            limit = max(limit, WIDEN * farthest)


def restart_until_idle(search: Search) -> bool:
    """Restart the nearest pairs, for longer while that gains. False if the budget ended it."""
    reach, gains, idle, turn = RESTART_REACH, 0, 0, 0
    while idle < IDLE_ROUNDS and search.ledger.open.any():
        steps = RESTART_STEPS[min(gains, len(RESTART_STEPS) - 1)]
        move = moves.restart(steps, RESTART_SOFTNESS[turn % len(RESTART_SOFTNESS)])
        farthest = climb(search, move, reach)
        turn += 1
        if not search.affordable(move):
            return False
        if farthest is None:
            idle += 1
        else:
            reach = replace(reach, limit=max(reach.limit, WIDEN * farthest))
            gains, idle = gains + 1, 0
    return True


def _next_pairs(scores: Tensor, tried: Tensor, limit: float, most: int) -> tuple[Tensor, Tensor]:
    """Untried pairs within `limit`, nearest first.

    A sample's first round has its nearest rival alone, which usually settles it if anything does.
    """
    ranks = scores.argsort(dim=1, stable=True).argsort(1)
    allowed = torch.where(tried.any(1, keepdim=True), RIVALS, 1)
    samples, slots = (
        ((scores <= limit) & scores.isfinite() & ~tried & (ranks < allowed)).nonzero().T
    )
    order = scores[samples, slots].argsort(stable=True)[:most]
    return samples[order], slots[order]
