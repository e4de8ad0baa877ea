"""Checks on whether gradients lead the search to examples, and the cures where they do not."""

import math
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
from jostle.search import ladder, moves
from jostle.search.finishing import attack_within_budget
from jostle.search.state import Search

_TRIAL = moves.descent("trial of other gradients", 5, softness=0.15)
_TRIAL_SAMPLES = 16
_GAIN_TO_SWEEP_AGAIN = 1.2
_GAIN_TO_SWITCH = 1.05
_SHARP = 0.15  # times the usual softness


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
        self._swept = int(search.ledger.open.sum())
        if search.bench.view.backward == "none":
            self._useless = {"missing": search.ledger.survivors()}
        elif self._swept:
            self._useless = _useless_gradients(ladder.sweep(search))
            if self._useless and self.repair(torch.cat(list(self._useless.values()))):
                self.sweep()
            else:
                self._sharpen_if_better()

    def repair(self, suspects: Tensor | None = None) -> bool:
        """Switch to another backward pass if one is better. Switches at most once."""
        search = self._search
        samples = search.ledger.survivors() if suspects is None else suspects.unique()
        if search.bench.view.backward not in ("own", "none") or not len(samples):
            return False
        samples = _spread(samples)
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
        faults = {"missing": samples} if own.backward == "none" else _useless_gradients(before)
        self._cured = [
            notices.bad_gradients(kind, len(hit), len(samples), best.backward, harmful=False)
            for kind, hit in faults.items()
        ] or [notices.misleading_gradients(best.backward)]
        return True

    def attack_the_blind_spots(self) -> None:
        """The scores of samples without a gradient mean nothing, so all of them get more work."""
        for samples in self._useless.values():
            attack_within_budget(self._search, moves.restart(30, 0.3), samples)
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

    def _sharpen_if_better(self) -> None:
        """Soft ReLUs help where many units can switch, and hurt deep nets at tiny radii."""
        search, ledger = self._search, self._search.ledger
        samples, soft = _spread(ledger.survivors()), search.bench
        if not len(samples) or soft.view.softening < 1:
            return
        soft_gain = self._gain({"sample": samples, "margin": ledger.margin[samples]})
        search.bench = replace(soft, view=replace(soft.view, softening=_SHARP))
        ratio = self._gain(search.attack(ladder.SWEEP, samples)) / soft_gain
        if ratio <= _GAIN_TO_SWITCH:
            search.bench = soft
        elif ratio > _GAIN_TO_SWEEP_AGAIN and ledger.open.any():
            ladder.sweep(search)

    def _trial(self, view: View, samples: Tensor) -> Table:
        search = self._search
        return search.try_out(_TRIAL, replace(search.bench, view=view), samples, -torch.inf)

    def _gain(self, outcome: Table) -> float:
        clean = self._search.ledger.clean[outcome["sample"], 0]
        drop = float((clean - outcome["margin"]).nan_to_num(0, 0, 0).sum())
        return max(drop, 1e-3 * float(clean.abs().sum()), 1e-30)  # less is rounding noise


def _spread(samples: Tensor) -> Tensor:
    return samples[:: max(1, math.ceil(len(samples) / _TRIAL_SAMPLES))]


def _useless_gradients(outcome: Table) -> dict[str, Tensor]:
    standing = ~outcome["broken"]
    faults = {
        "zero": standing & (outcome["zero_gradients"] == outcome["gradients"]),
        "nan": outcome["nan_gradients"] > 0,
    }
    return {kind: outcome["sample"][hit] for kind, hit in faults.items() if hit.any()}
