"""One rule for where passes go.

A target's *score* is the margin that it has left, and a job's *gain* is by how much it lowers that
score. The job breaks its target if it gains more than the score. The gains that an attack has shown
on this model bound that chance, by Markov's inequality on a high power of the gain. A job runs if
its chance is worth its passes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.evaluation.ledger import Ledger

POWER = 8
"""High, so that one large gain counts for much."""
SAFETY = 1.5
"""Stands for what later attacks add to a job's gain, and for the error of its measurement."""
HALF_LIFE = 8
"""The gain that was expected of an attack counts half after this many of its jobs, or more."""

DECAY, SLOWEST_DECAY = 0.5, 0.8
"""An attack is expected to gain this much of what the one before it did, or was expected to."""

_BREAKS_TO_HALVE = 3  # so many breaks by restarts halve the speed of that decay
_FLOOR_DECAY = 0.9
_FIRST_ROUND, _GROWTH = 32, 3


@dataclass(frozen=True)
class Offer:
    """An attack as the scheduler sees it.

    Attributes:
        run: From samples, and the slots of their rivals, to outcomes.
        cost: The passes of one job.
        targeted: Whether its targets are (sample, rival) pairs, or else samples.
        regardless: Marks the samples that get a job whatever their score.
        budget: The passes for each survivor at which it stops, with those of earlier attacks.
        account: The column of the ledger's charges that the budget is for.
        rivals: To how many of a sample's first rivals it keeps.
    """

    run: Callable[[Tensor, Tensor | None], Outcomes]
    cost: float
    targeted: bool
    regardless: Tensor | None = None
    budget: float = torch.inf
    account: int = 0
    rivals: int | None = None


@dataclass
class Scheduler:
    """Spends passes on the targets of one ledger.

    Attributes:
        worth: The least chance of a break that is worth one pass.
        expected: The gain to assume of the next attack, until its own is measured.
        floor: What a job may gain whatever has been measured, where gradients mislead.
        luck: What random changes gained on the gradient attacks' best points, if it is noticeable.
        jobs: How many the last attack ran.
        left_by_descents: The survivors before the first restart.
    """

    ledger: Ledger
    worth: float
    expected: float = 0.4
    floor: float = 0.0
    luck: float = 0.0
    jobs: int = 0
    left_by_descents: int = 0

    def follow(self, offer: Offer, like_the_last: bool) -> float:
        """Spend on the next of a chain of attacks, each of which leaves less for the one after."""
        gain = self.spend(offer, self.expected, self.jobs if like_the_last else 0)
        late = max(0, self.left_by_descents - int(self.ledger.open.sum()))
        decay = min(SLOWEST_DECAY, DECAY ** (1 / (1 + late / _BREAKS_TO_HALVE)))
        self.expected, self.floor = decay * max(gain, self.expected), _FLOOR_DECAY * self.floor
        return gain

    def spend(self, offer: Offer, expected: float, evidence: int = 0) -> float:
        """Run all jobs that are worth it, nearest first and in growing rounds. Returns the gain.

        `evidence` is the number of like jobs behind `expected`, which then fades more slowly.
        """
        half_life = max(HALF_LIFE, 2 * evidence**0.5)
        if self.worth * offer.cost >= 1:  # not even a certain break is worth so much
            return 0.0
        reach = SAFETY * (self.worth * offer.cost) ** (-1 / POWER)
        tried = torch.zeros_like(self.ledger.margins(offer.targeted), dtype=torch.bool)
        gains, gain = torch.zeros(0, dtype=torch.float64), 0.0
        while True:
            size = max(_FIRST_ROUND, _GROWTH * len(gains))
            fading = expected * 0.5 ** ((len(gains) + torch.arange(size)) / half_life)
            samples, slots = self._due(
                offer, tried, reach * fading.clamp_min(max(gain, self.floor))
            )
            if not len(samples):
                self.jobs = len(gains)
                return gain
            tried[samples, slots] = True
            gains = torch.cat([gains, self._gains(offer, samples, slots)])
            gain = float(gains.pow(POWER).mean() ** (1 / POWER))

    def affordable(self, offer: Offer) -> int:
        """How many more jobs fit in the offer's budget."""
        charged = self.ledger.charged[self.ledger.open, offer.account]
        left = offer.budget * len(charged) - float(charged.sum()) if len(charged) else 0
        return int(min(max(0, left / offer.cost), self.ledger.least.numel()))

    def _due(self, offer: Offer, tried: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
        """The n-th nearest target is due if its score is under the n-th limit."""
        scores = self.ledger.scores(offer.targeted).masked_fill(tried, torch.inf)[:, : offer.rivals]
        nearest, places = (column[: len(limits)] for column in scores.flatten().sort(stable=True))
        due = places[nearest < limits[: len(nearest)]]
        samples, slots = due // scores.shape[1], due % scores.shape[1]
        if offer.regardless is not None:
            others = (offer.regardless & self.ledger.open & ~tried.any(1)).nonzero()[:, 0]
            others = others[~torch.isin(others, samples)]
            samples = torch.cat([samples, others])
            slots = torch.cat([slots, scores[others].argmin(1)])
        return samples[: self.affordable(offer)], slots[: self.affordable(offer)]

    def _gains(self, offer: Offer, samples: Tensor, slots: Tensor) -> Tensor:
        ledger = self.ledger
        before = ledger.margins(offer.targeted)[samples, slots]
        outcomes = offer.run(samples, slots if offer.targeted else None)
        after = outcomes.margin
        if offer.targeted:
            after = outcomes.rival_margins.gather(1, slots[:, None])[:, 0]
        fall = (before - after - ledger.noise[samples]).nan_to_num(0, 0, 0).clamp_min(0)
        return fall.maximum(before * outcomes.broken) / ledger.drops()[samples]
