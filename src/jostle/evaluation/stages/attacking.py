"""The stages of the search: a sweep over all samples, and chains of ever dearer attacks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from torch import Tensor

from jostle.evaluation import notices, repertoire
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.scheduler import SLOW_DECAY
from jostle.evaluation.search import Search

_UNAIMED = 0.3
"""What a pair may gain in its first job, whatever the pairs that the sweep aimed at do."""
_CURVED = 0.1  # a short descent's gain
_BEFORE_THE_PROBES = 3  # restarts
_ROUGH = 0.1  # a restart's gain
_ONE_OPTIMUM = 0.01  # the spread of the restarts
_FEW_FEATURES = 32
# Of AutoAttack's cost for each survivor: for jostle's gradient attacks, and for all of its own.
_BUDGET_WITH_GRADIENTS, _BUDGET = 0.3, 0.5


def sweep(search: Search) -> None:
    """One step on every sample, which gives each margin its scale."""
    if len(samples := search.ledger.survivors()):
        flat = search.attack(repertoire.SWEEP, samples).flat
        search.ledger.flat[samples] = search.ledger.unranked[samples] = flat


def descend(search: Search) -> None:
    """A few random survivors take part, in case the nearest are merely the best optimised."""
    ledger, scheduler, sentinels = search.ledger, search.scheduler, search.draw_sentinels()
    has_untracked_classes = (
        search.threat.goal.rival_count(search.data.labels, search.traits.classes)
        > ledger.rivals.shape[1]
    )
    short, long = repertoire.descents(search.threat.norm, has_untracked_classes)
    first, *others = (search.offer(attack, sentinels, _BUDGET_WITH_GRADIENTS) for attack in short)
    # Hidden margins cannot rank the pairs, so all are tried.
    blind = search.clean.hides_logits and not ledger.flat[ledger.open].all()
    scheduler.floor = math.inf if blind else _UNAIMED
    scheduler.follow(replace(first, first=True), like_the_last=False)
    scheduler.floor = math.inf if blind else 0.0
    gain = max([scheduler.follow(offer, like_the_last=False) for offer in others])
    if gain > _CURVED:
        for offer in (first, *others):  # one step was a poor guide, so look further
            scheduler.floor = _UNAIMED * (offer is first)
            scheduler.spend(offer, 0.0)
    scheduler.floor = math.inf if blind else 0.0
    for attack in long:
        _follow(search, attack, search.sentinels())
    scheduler.floor = 0.0
    # The more the model bends, the more another start may find, also late and for far pairs.
    if gain > _CURVED:
        scheduler.floor, scheduler.decay = gain**2, SLOW_DECAY


def restart(search: Search) -> None:
    scheduler = search.scheduler
    scheduler.left_by_descents = int(search.ledger.open.sum())
    # A random start may well have a gradient where the clean input had none.
    regardless = search.sentinels() | search.ledger.flat
    attacks = repertoire.restarts(search.threat.norm)[:_BEFORE_THE_PROBES]
    rare_gain = _gain_of_one_feature(search)
    scheduler.floor = max(scheduler.floor, rare_gain)
    chain = _running_ahead(search, attacks, regardless)
    gain = _follow(search, next(chain), regardless)
    scheduler.floor, spread = rare_gain, scheduler.spread
    if gain > _ROUGH and not (search.traits.random or search.threat.is_discrete):
        search.warn(notices.rough_model(), now=True)
    for attack in chain:
        _follow(search, attack)
        spread = max(spread, scheduler.spread)
    if spread < _ONE_OPTIMUM:
        scheduler.floor = 0.0


def restart_further(search: Search) -> None:
    survivors, cut_short = [int(search.ledger.open.sum())], False
    attacks = repertoire.restarts(search.threat.norm)[_BEFORE_THE_PROBES:]
    for attack in _running_ahead(search, attacks):
        if search.scheduler.affordable(search.offer(attack, budget=_BUDGET_WITH_GRADIENTS)):
            _follow(search, attack)
            survivors.append(int(search.ledger.open.sum()))
        else:
            cut_short = True
    if cut_short and search.matters(survivors[-3:][0] - survivors[-1]):
        search.warn(notices.still_finding())


def do_without_gradients(search: Search) -> None:
    """Ever longer random search. Unlike a gradient attack, each gains more than the one before."""
    ledger, expected, survivors = search.ledger, 2 * search.scheduler.luck, []
    search.scheduler.floor = search.scheduler.luck
    for attack in repertoire.gradient_free(search.threat.norm):
        unranked = ledger.unranked & ledger.open
        # A few samples that cannot move the figure are not worth the longest searches.
        wanted = attack.cost < repertoire.LONG_SEARCH or search.matters(int(unranked.sum()))
        survivors.append(int(ledger.open.sum()))
        offer = search.offer(attack, unranked & wanted, _BUDGET)
        expected = 2 * search.scheduler.spend(offer, expected)
    if search.matters(late := survivors[-2] - int(ledger.open.sum())):
        search.warn(notices.gradient_free_wins(late))


def _gain_of_one_feature(search: Search) -> float:
    """Among few features, moving one the other way may gain its whole share.

    Few samples have such a feature, so what the others gained does not speak for them.
    """
    return 1 / free if 0 < (free := search.free_features) <= _FEW_FEATURES else 0.0


def _running_ahead(
    search: Search, attacks: list[NamedAttack], regardless: Tensor | None = None
) -> Iterator[NamedAttack]:
    """Each in its turn. The few jobs that are foreseen for like attacks share one batch."""
    for _, family in groupby(attacks, attrgetter("family")):
        waiting = list(family)
        while waiting:
            offers = [search.offer(attack, budget=_BUDGET_WITH_GRADIENTS) for attack in waiting]
            offers[0], regardless = replace(offers[0], regardless=regardless), None
            foreseen = zip(waiting, search.scheduler.foresee(offers), strict=False)
            calls = [(attack, due[0], search.ledger.rivals[due]) for attack, due in foreseen]
            if len(calls) > 1 and search.ledger.sloped.any():
                outcomes = search.side_by_side(calls)
                yield from (waiting.pop(0) for _ in calls)
                search.close(outcomes)  # also what was not asked for after all
            else:
                yield waiting.pop(0)


def _follow(search: Search, attack: NamedAttack, regardless: Tensor | None = None) -> float:
    if regardless is None and not search.ledger.sloped.any():
        return 0.0  # not even random starts had a gradient
    offer = search.offer(attack, regardless, _BUDGET_WITH_GRADIENTS)
    return search.scheduler.follow(offer, like_the_last=attack.repeat > 0)
