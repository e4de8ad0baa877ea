"""Second opinions on the survivors, from attacks that fail in other ways than the search."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.diagnostics import notices
from jostle.results.notice import Notice
from jostle.search import moves
from jostle.search.moves import Move
from jostle.search.state import Search

_SHORT_PROBE = moves.square("gradient-free probe", 16), 0.02  # of the search's passes
_LONG_PROBE = moves.square("gradient-free probe", 100), 0.1
_LEAST_SAMPLES = 8
_CLEAR_WIN = 0.05  # of the gradient search's drop in margin
_FAR_BEHIND, _BEHIND = 0.5, 0.7  # likewise: on average, and on any one sample
_UNBOUNDED = moves.descent("unbounded radius", 20, softness=1.0)


@dataclass(frozen=True)
class ProbeScore:
    wins: int = 0
    samples: int = 0

    @property
    def decisive(self) -> bool:
        return 4 * self.wins > self.samples


def probe_without_gradients(search: Search) -> ProbeScore:
    """Random search on the nearest survivors. Sound gradients leave even its start far behind."""
    samples = _nearest(search, *_SHORT_PROBE)
    if not len(samples):
        return ProbeScore()
    won, shares = _race(search, _SHORT_PROBE[0], samples)
    if won.any() or not shares.mean() < _FAR_BEHIND:
        again = _nearest(search, *_LONG_PROBE)
    else:
        again = samples[~(shares < _BEHIND)]
    winners = samples[won]
    if len(again):
        winners = torch.cat([winners, again[_race(search, _LONG_PROBE[0], again)[0]]])
    return ProbeScore(len(winners.unique()), len(torch.cat([samples, again]).unique()))


def _nearest(search: Search, move: Move, share: float) -> Tensor:
    return search.ledger.nearest(max(_LEAST_SAMPLES, int(share * search.charged / move.cost)))


def _race(search: Search, move: Move, samples: Tensor) -> tuple[Tensor, Tensor]:
    """Where `move` beats the search so far, and what share of its drop in margin it reaches."""
    ledger = search.ledger
    clean, reached = ledger.clean[samples, 0], ledger.margin[samples]
    outcome = search.attack(move, samples)
    bar = reached - _CLEAR_WIN * (clean - reached) + ledger.firm[samples]
    won = outcome["broken"] | (outcome["margin"] < bar)
    return won, (clean - outcome["margin"]) / (clean - reached)


def probe_without_a_radius(search: Search) -> list[Notice]:
    """With the whole box to move in, gradients must break even the farthest survivors."""
    threat, ledger = search.bench.threat, search.ledger
    samples = ledger.nearest(len(ledger.open))[-_LEAST_SAMPLES:]
    if threat.mask is not None or not len(samples):  # a mask can make a sample unbreakable
        return []
    width, features = threat.bounds[1] - threat.bounds[0], math.prod(search.bench.data.shape[1:])
    if math.isinf(width):
        width = 10 * max(float(search.bench.fetch(samples)[0].abs().max()), float(threat.eps.max()))
    radius = width * threat.norm.diagonal(features)
    outcome = search.try_out(_UNBOUNDED, search.bench.at(radius), samples, enough=0.0)
    survivors = int(torch.count_nonzero(outcome["margin"] > 0))
    many = 4 * survivors > len(samples)
    return [notices.unbounded_survivors(survivors, len(samples), many)] if survivors else []
