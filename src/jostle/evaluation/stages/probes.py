"""Second opinions on the survivors, from attacks that fail in other ways than the search."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from jostle.evaluation import notices, repertoire
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.search import Search
from jostle.evaluation.stages import ladder

_SHORT_PROBE = repertoire.square("gradient-free probe", 16), 0.02  # of the search's passes
_LONG_PROBE = repertoire.square("gradient-free probe", 100), 0.1
_LEAST_SAMPLES = 8
_CLEAR_WIN = 0.05  # of the gradient search's drop in margin
_FAR_BEHIND, _BEHIND = 0.5, 0.7  # likewise: on average, and on any one sample
_UNBOUNDED = repertoire.descent("unbounded radius", 20, softness=1.0)


def without_gradients(search: Search) -> None:
    """Random search on the nearest survivors. Sound gradients leave even its start far behind."""
    samples = _nearest(search, *_SHORT_PROBE)
    supported = _SHORT_PROBE[0].method._supports(search.threat.norm)
    if not len(samples) or search.gradients.missing or not supported:
        return
    shares = _race(search, _SHORT_PROBE[0], samples)
    if search.ledger.beaten.any() or not shares.mean() < _FAR_BEHIND:
        again = _nearest(search, *_LONG_PROBE)
    else:
        again = samples[~(shares < _BEHIND)]
    if len(again):
        _race(search, _LONG_PROBE[0], again)


def follow_up(search: Search) -> None:
    """More search without gradients, where the probe won."""
    wins, probed = int(search.ledger.beaten.sum()), int(search.ledger.probed.sum())
    if wins:
        search.warn(notices.probe_won(wins, probed))
        ladder.search_without_gradients(search, 1.0 if 4 * wins > probed else ladder.FEW_SURVIVORS)


def _nearest(search: Search, attack: NamedAttack, share: float) -> Tensor:
    return search.ledger.nearest(max(_LEAST_SAMPLES, int(share * search.charged / attack.cost)))


def _race(search: Search, attack: NamedAttack, samples: Tensor) -> Tensor:
    """Note where `attack` beats the search. Returns the share of its drop in margin reached."""
    ledger = search.ledger
    clean, reached = ledger.clean[samples, 0], ledger.margin[samples]
    outcomes = search.attack(attack, search.jobs(samples))
    bar = reached - _CLEAR_WIN * (clean - reached) + ledger.firm[samples]
    ledger.beaten[samples] |= outcomes.broken | (outcomes.margin < bar)
    ledger.probed[samples] = True
    return (clean - outcomes.margin) / (clean - reached)


def without_a_radius(search: Search) -> None:
    """With the whole box to move in, gradients must break even the farthest survivors."""
    threat, ledger = search.threat, search.ledger
    samples = ledger.nearest(len(ledger.open))[-_LEAST_SAMPLES:]
    # A mask can make a sample unbreakable.
    if threat.mask is not None or search.gradients.missing or not len(samples):
        return
    width, features = threat.bounds[1] - threat.bounds[0], math.prod(search.data.shape[1:])
    if math.isinf(width):
        width = 10 * max(
            float(search.runner.fetch(samples)[0].abs().max()), float(threat.eps.max())
        )
    radius = width * threat.norm.diagonal(features)
    jobs = replace(search.jobs(samples), enough=torch.zeros(len(samples)))
    outcomes = search.try_out(_UNBOUNDED, jobs, replace(search.runner, threat=threat.at(radius)))
    search.finish(_UNBOUNDED.name)
    if survivors := int(torch.count_nonzero(outcomes.margin > 0)):
        many = 4 * survivors > len(samples)
        search.warn(notices.unbounded_survivors(survivors, len(samples), many))
