"""Stages that run the strongest ensemble: on every survivor, or on enough of them for a bound."""

from dataclasses import replace

from torch import Tensor

from jostle.evaluation import repertoire
from jostle.evaluation.search import Search
from jostle.results.result import Audit
from jostle.results.statistics import most_unseen
from jostle.streams import Streams

_LEAST_NEAREST_AUDITED = 10
_LONG_RESTART = replace(repertoire.restart(100, 0.5), rivals=3)


def on_all_survivors(search: Search) -> None:
    _run(search, search.ledger.survivors())


def audit(search: Search) -> None:
    if search.request.audit:
        search.record.audit = _audit(search, search.request.audit)


def _audit(search: Search, size: int) -> Audit:
    ledger = search.ledger
    survivors = ledger.ranking()
    if search.request.effort == "thorough":  # they have all met the ensemble
        return Audit(len(survivors), 0, 0.0)
    near = max(_LEAST_NEAREST_AUDITED, size // 4)
    lottery = Streams.of(search.request.seed, survivors[near:], "audit").keys.argsort()
    survivors[near:] = survivors[near:][lottery]
    _run(search, survivors[: near + size])
    if ledger.open[survivors].all():
        rest = max(0, len(survivors) - near)
        bound = most_unseen(rest, min(size, rest)) / len(ledger.open)
        return Audit(min(len(survivors), near + size), 0, bound)
    _run(search, survivors[near + size :])
    return Audit(len(survivors), int((~ledger.open[survivors]).sum()), 0.0)


def _run(search: Search, samples: Tensor) -> None:
    ledger = search.ledger
    for attack in [_LONG_RESTART, *repertoire.autoattack(search.threat.norm)]:
        if attack.method._supports(search.threat.norm):
            for slot in range(min(attack.rivals, ledger.rivals.shape[1])) or [None]:
                if len(samples := samples[ledger.open[samples]]):
                    targets = None if slot is None else ledger.rivals[samples, slot]
                    search.attack(attack, samples, targets)
