"""The order of the work at each effort: search, check, escalate, audit."""

from itertools import starmap

from jostle.diagnostics import notices
from jostle.diagnostics.gradients import GradientCare
from jostle.diagnostics.inspection import Traits
from jostle.diagnostics.outputs import HARMFUL_SHARE
from jostle.diagnostics.probes import probe_without_a_radius, probe_without_gradients
from jostle.evaluation.request import Request
from jostle.results.notice import Notice
from jostle.results.result import Audit
from jostle.results.statistics import most_unseen
from jostle.search import ladder, sweeps
from jostle.search.finishing import descend_radii, firm_up, run_ensemble, search_without_gradients
from jostle.search.state import Search, Stopped
from jostle.streams import Streams

_LEAST_NEAREST_AUDITED = 10
_FEW_SURVIVORS = 0.05


class Plan:
    def __init__(self, search: Search, traits: Traits, request: Request) -> None:
        self._search, self._request = search, request
        self._care = GradientCare(search, traits)
        self._found: list[Notice] = []
        self._out_of_budget = False
        self.audit: Audit | None = None
        self.settled = False
        """Whether the survivors at the full radius are final."""

    def carry_out(self) -> None:
        search, request = self._search, self._request
        try:
            if request.threat.eps.any() and search.ledger.open.any():
                self._search_full_radius()
            self.settled = True
            firm_up(search, search.course.correct)
            if request.radii:
                descend_radii(search, request.radii[:-1], self._search_smaller_radius)
        except Stopped:
            self._found.append(notices.stopped(str(search.course.dispatcher.stopped_by)))

    def warnings(self) -> list[Notice]:
        ledger, found = self._search.ledger, [*self._care.report(), *self._found]
        found += starmap(notices.plain_path, self._search.bench.shortcuts.given_up.items())
        if self._out_of_budget and self._request.effort != "thorough":
            found.append(notices.still_finding())
        if count := int((ledger.unconfirmed & ledger.open).sum()):
            found.append(notices.unconfirmed(count, count > HARMFUL_SHARE * len(ledger.open)))
        if count := int(self._search.course.proofs.thin.sum()):
            found.append(notices.thin_examples(count))
        return found

    def _search_full_radius(self) -> None:
        search = self._search
        self._care.sweep()
        self._climb(search)
        if self._request.effort != "quick" and search.bench.view.backward != "none":
            self._care.attack_the_blind_spots()
            self._cross_examine()
        if self._request.effort == "thorough":
            run_ensemble(search, search.ledger.survivors())
        if self._request.audit:
            self.audit = self._audit(self._request.audit)

    def _search_smaller_radius(self, search: Search) -> None:
        if search.bench.view.backward != "none":
            sweeps.sweep(search)
            sweeps.sweep_again(search)
        self._climb(search)
        if self._request.effort == "thorough":
            run_ensemble(search, search.ledger.survivors())

    def _climb(self, search: Search) -> None:
        quick = self._request.effort == "quick"
        if search.bench.view.backward == "none":
            search_without_gradients(search, _FEW_SURVIVORS if quick else 1.0)
        elif not ladder.climb(search, quick):
            self._out_of_budget = True

    def _cross_examine(self) -> None:
        search = self._search
        score = probe_without_gradients(search)
        if score.wins and self._care.repair():
            search.charged, self._out_of_budget = 0, False  # the work so far was blind
            self._care.sweep()
            self._climb(search)
            score = probe_without_gradients(search)
        if score.wins:
            self._found.append(notices.probe_won(score.wins, score.samples))
            search_without_gradients(search, 1.0 if score.decisive else _FEW_SURVIVORS)
        self._found += probe_without_a_radius(search)

    def _audit(self, size: int) -> Audit:
        search, ledger = self._search, self._search.ledger
        survivors = ledger.nearest(len(ledger.open))
        if self._request.effort == "thorough":  # they have all met the ensemble
            return Audit(len(survivors), 0, 0.0)
        near = max(_LEAST_NEAREST_AUDITED, size // 4)
        lottery = Streams.of(search.course.seed, survivors[near:], "audit").keys.argsort()
        survivors[near:] = survivors[near:][lottery]
        run_ensemble(search, survivors[: near + size])
        if ledger.open[survivors].all():
            rest = max(0, len(survivors) - near)
            bound = most_unseen(rest, min(size, rest)) / len(ledger.open)
            return Audit(min(len(survivors), near + size), 0, bound)
        run_ensemble(search, survivors[near + size :])
        return Audit(len(survivors), int((~ledger.open[survivors]).sum()), 0.0)
