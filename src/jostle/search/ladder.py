"""The default search: a cheap look at everything, then ever more work on what came close."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from jostle.results.store import Table
from jostle.search import moves
from jostle.search.moves import Move
from jostle.search.state import Search


@dataclass(frozen=True)
class Reach:
    """The pairs that score under `limit`, and whatever their scores, the nearest `share` of the
    survivors and at least `count` of them: flat gradients inflate scores but keep their order."""

    limit: float
    share: float = 0.0
    count: int = 0


RIVALS = 9
WIDEN = 2.0
"""A pair that breaks extends the reach to this multiple of its score."""

SWEEP = moves.descent("sweep", 4, softness=0.25)
RUNGS = [
    (moves.rung(2, softness=0.1), Reach(0.7, 0.25, 16)),
    (moves.rung(6, softness=0.2), Reach(0.25, 0.12, 12)),
    (moves.rung(16, softness=0.04), Reach(0.08, 0.05, 6)),
]
QUICK_RUNGS = 2

# Which softness suits a sample cannot be told beforehand, so a cycle of restarts tries several.
CYCLE = [  # steps, softness, share of the cycle's reach
    (30, 0.3, 1.0),
    (30, 0.0, 0.7),
    (30, 0.6, 0.5),
    (60, 0.12, 0.35),
]
FIRST_CYCLE = Reach(0.025, 0.03, 4)
IDLE_CYCLES = 2


@dataclass
class Lessons:
    """What some attacks showed about the model, in scores."""

    farthest_broken: float | None = None
    changes: list[Tensor] = field(default_factory=list)

    @property
    def limit(self) -> float:
        return WIDEN * (self.farthest_broken or 0.0)

    @property
    def scatter(self) -> float:
        """How far an attack typically ended from the pair's earlier best, on either side."""
        return float(torch.cat(self.changes).nanmedian().nan_to_num(0, 0)) if self.changes else 0.0


def sweep(search: Search) -> Table:
    return search.attack(SWEEP, search.ledger.survivors())


def climb_rungs(search: Search, quick: bool = False) -> None:
    for move, reach in RUNGS[: QUICK_RUNGS if quick else None]:
        _attack_pairs(search, move, reach, Lessons())


def restart_until_idle(search: Search) -> bool:
    """Restart the nearest pairs, for longer while that gains. False if the budget ended it.

    After the first cycle, the model itself sets the reach. If restarts all end alike and break
    nothing, no pair is within it.
    """
    reach, idle, stretch = FIRST_CYCLE, 0, 1
    while idle < IDLE_CYCLES:
        lessons = Lessons()
        for steps, softness, part in CYCLE:
            move = moves.restart(steps * stretch, softness)
            if not search.affordable(move):
                return idle > 0 or not search.ledger.open.any()
            narrowed = replace(reach, limit=part * reach.limit, share=part * reach.share)
            _attack_pairs(search, move, narrowed, lessons, WIDEN * part)
        if lessons.farthest_broken is None:
            idle, reach = idle + 1, Reach(lessons.scatter)
        else:
            idle, stretch = 0, 2
            reach = Reach(max(lessons.limit, lessons.scatter), count=FIRST_CYCLE.count // 2)
    return True


def _attack_pairs(
    search: Search, move: Move, reach: Reach, lessons: Lessons, widen: float = WIDEN
) -> None:
    """Attack each pair within reach once."""
    ledger = search.ledger
    floor = ledger.nearest(max(reach.count, math.ceil(reach.share * int(ledger.open.sum()))))
    limit = max(reach.limit, float(ledger.scores()[floor[-1]].min()) if len(floor) else 0.0)
    tried = torch.zeros_like(ledger.least, dtype=torch.bool)
    while True:
        scores, drops, before = ledger.scores(), ledger.drops(), ledger.least.clone()
        limit = max(limit, widen * (lessons.farthest_broken or 0.0))
        samples, slots = _next_pairs(scores, tried, limit, search.affordable(move))
        if not len(samples):
            return
        tried[samples, slots] = True
        outcome = search.attack(move, samples, ledger.rivals[samples, slots])
        after = outcome["rival_margins"].gather(1, slots[:, None])[:, 0]
        lessons.changes.append((after - before[samples, slots]).abs() / drops[samples])
        if (broken := outcome["broken"]).any():
            nearest_success = torch.full_like(drops, -torch.inf).scatter_reduce(
                0, samples[broken], scores[samples, slots][broken], "amin", include_self=False
            )
            farthest = float(nearest_success.max())
            lessons.farthest_broken = max(farthest, lessons.farthest_broken or 0.0)


def _next_pairs(scores: Tensor, tried: Tensor, limit: float, most: int) -> tuple[Tensor, Tensor]:
    """Untried pairs within `limit`, nearest first.

    A sample's first round has its nearest rival alone, which usually settles it if anything does.
    """
    ranks = scores.argsort(dim=1, stable=True).argsort(1)
    allowed = torch.where(tried.any(1, keepdim=True), RIVALS, 1)
    wanted = (scores <= limit) & scores.isfinite() & ~tried & (ranks < allowed)
    samples, slots = wanted.nonzero().T
    order = scores[samples, slots].argsort(stable=True)[:most]
    return samples[order], slots[order]
