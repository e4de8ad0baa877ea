"""Checks on whether gradients lead the search to examples, and the cures where they do not."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.diagnostics import notices
from jostle.diagnostics.alternatives import skips_that_differ
from jostle.diagnostics.inspection import Traits
from jostle.diagnostics.outputs import HARMFUL_SHARE
from jostle.models.surrogate import View
from jostle.results.notice import Notice
from jostle.results.store import Table
from jostle.search import moves, sweeps
from jostle.search.finishing import attack_within_budget
from jostle.search.ledger import spread
from jostle.search.speed import drop_unusable_shortcuts
from jostle.search.state import Search

_TRIAL = replace(moves.descent("trial of other gradients", 5, softness=0.0), coarse=False)
_TRIAL_SAMPLES = 16
_GAIN_TO_SWITCH = 1.05


class GradientCare:
    """Sweeps with the best backward pass that it can find, and remembers what was wrong."""

    def __init__(self, search: Search, traits: Traits) -> None:
        self._search, self._traits = search, traits
        self._cured: list[Notice] = []
        self._useless: dict[str, Tensor] = {}
        self._swept = 0

    def sweep(self) -> None:
        search = self._search
        self.repair()
        drop_unusable_shortcuts(search.bench)
        self._swept = int(search.ledger.open.sum())
        if search.bench.view.backward == "none":
            self._useless = {"missing": search.ledger.survivors()}
        elif self._swept:
            self._useless = _useless_gradients(sweeps.sweep(search))
            if self._useless and self.repair(torch.cat(list(self._useless.values()))):
                self.sweep()
            else:
                sweeps.sweep_again(search)

    def repair(self, suspects: Tensor | None = None) -> bool:
        """Switch to another backward pass if one is better. Switches at most once."""
        search = self._search
        samples = search.ledger.survivors() if suspects is None else suspects.unique()
        if search.bench.view.backward not in ("own", "none") or not len(samples):
            return False
        samples = spread(samples, _TRIAL_SAMPLES)
        own = search.bench.view
        others = [replace(own, backward="rounding")] if self._traits.rounds else []
        others += skips_that_differ(
            search.bench.classifier, own, search.bench.fetch(samples[:1])[0]
        )
        if not others:
            return False
        before = self._trial(own, samples)
        gains = {view: self._gain(self._trial(view, samples)) for view in others}
        best = max(gains, key=gains.__getitem__)
        if gains[best] <= _GAIN_TO_SWITCH * self._gain(before):
            return False
        search.bench = replace(search.bench, view=best)
        search.ledger.met_nan.zero_()
        faults = {"missing": samples} if own.backward == "none" else _useless_gradients(before)
        self._cured = [
            notices.bad_gradients(kind, len(hit), len(samples), best.backward, harmful=False)
            for kind, hit in faults.items()
        ] or [notices.misleading_gradients(best.backward)]
        return True

    def attack_the_blind_spots(self) -> None:
        """The scores of samples without a gradient mean nothing, so all of them get more work."""
        if (met_nan := self._search.ledger.met_nan).any():  # also away from the clean inputs
            self._useless["nan"] = met_nan.nonzero()[:, 0]
        for samples in self._useless.values():
            attack_within_budget(self._search, moves.restart(32, 1.0), samples)
            attack_within_budget(self._search, moves.square("gradient-free search", 500), samples)

    def report(self) -> list[Notice]:
        still_open = self._search.ledger.open
        harmless = HARMFUL_SHARE * len(still_open)
        return self._cured + [
            notices.bad_gradients(
                kind, len(hit), self._swept, None, int(still_open[hit].sum()) > harmless
            )
            for kind, hit in self._useless.items()
        ]

    def _trial(self, view: View, samples: Tensor) -> Table:
        search = self._search
        return search.try_out(
            _TRIAL, replace(search.bench, view=view, swings=None), samples, -torch.inf
        )

    def _gain(self, outcome: Table) -> float:
        return self._search.ledger.fall(outcome["sample"], outcome["margin"])


def _useless_gradients(outcome: Table) -> dict[str, Tensor]:
    standing = ~outcome["broken"]
    faults = {
        "zero": standing & (outcome["zero_gradients"] == outcome["gradients"]),
        "nan": outcome["nan_gradients"] > 0,
    }
    return {kind: outcome["sample"][hit] for kind, hit in faults.items() if hit.any()}
