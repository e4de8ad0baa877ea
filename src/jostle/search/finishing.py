"""Work on chosen samples after the ladder: heavier attacks, firmer and smaller examples."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor

from jostle.search import moves
from jostle.search.moves import Move
from jostle.search.state import Search

_FIRMING = moves.rung(16, softness=0.3)
_GRADIENT_FREE = ((100, 1.0), (1000, 0.4), (5000, 0.08))  # queries, share of the survivors


def run_ensemble(search: Search, samples: Tensor) -> None:
    ledger = search.ledger
    for move, rivals in moves.ensemble(search.bench.threat.norm):
        for slot in range(min(rivals, ledger.rivals.shape[1])) if rivals else [None]:
            samples = samples[ledger.open[samples]]
            if len(samples):
                search.attack(move, samples, None if slot is None else ledger.rivals[samples, slot])


def attack_within_budget(search: Search, move: Move, samples: Tensor) -> None:
    samples = samples[search.ledger.open[samples]][: search.affordable(move)]
    if len(samples):
        search.attack(move, samples)


def search_without_gradients(search: Search, share: float = 1.0) -> None:
    """Ever longer random search on ever fewer of the nearest `share` of the survivors."""
    for queries, part in _GRADIENT_FREE:
        nearest = search.ledger.nearest(math.ceil(share * part * int(search.ledger.open.sum())))
        attack_within_budget(search, moves.square("gradient-free search", queries), nearest)


def firm_up(search: Search, among: Tensor) -> None:
    """Give the samples in the mask `among` whose example is thin one more try at a firm one."""
    samples = (search.course.proofs.thin & among).nonzero()[:, 0]
    if len(samples):
        ledger = search.ledger
        search.attack(_FIRMING, samples, ledger.rivals[samples, ledger.least[samples].argmin(1)])


def descend_radii(search: Search, radii: Sequence[float], policy: Callable[[Search], None]) -> None:
    """Search smaller radii, largest first.

    What survives a radius survives all below it, and an example that shrinks below a radius counts
    there too. Only the samples in between are attacked again.
    """
    proofs = search.course.proofs
    fresh = proofs.exists
    for eps in [*sorted(radii, reverse=True), None]:
        if fresh.any():
            search.shrink(fresh.nonzero()[:, 0])
        if not eps:
            return
        between = proofs.exists & ~proofs.within(eps)
        if between.any():
            smaller = search.at(eps, between.clone())
            policy(smaller)
            firm_up(smaller, between & proofs.within(eps))
        fresh = between & proofs.within(eps)
