"""One rule for where passes go.

A target's *score* is the margin that it has left, and a job's *gain* is by how much it lowers that
score. The job breaks its target if it gains more than the score. The gains that an attack has shown
on this model bound that chance, by Markov's inequality on a high power of the gain. A job runs if
its chance is worth its passes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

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

DECAY, SLOW_DECAY, SLOWEST_DECAY = 0.5, 0.7, 0.8
"""An attack is expected to gain this much of what the one before it did, or was expected to."""

_BREAKS_TO_HALVE = 3  # so many breaks by restarts halve the speed of that decay
_FLOOR_DECAY = 0.9
_SCATTER = 3.0  # an attack may gain this many times what the one before it fell short by
_FIRST_REACH = 4.2  # gains. A drop is the most that one step did, so a like step does little more
_FIRST_ROUND, _GROWTH = 32, 3


@dataclass
class Trial:
    """`scatter` is the most that one of the jobs fell short of its target's best point."""

    tried: Tensor | None = None
    gains: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.float64))
    scatter: float = 0.0

    @property
    def gain(self) -> float:
        return float(self.gains.pow(POWER).mean() ** (1 / POWER)) if len(self.gains) else 0.0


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
        first: It is the first step aimed at each pair, and so sets the scale of the scores.
        trial: What it has done so far. To offer it again is to go on from there.
    """

    run: Callable[[Tensor, Tensor | None], Outcomes]
    cost: float
    targeted: bool
    regardless: Tensor | None = None
    budget: float = torch.inf
    account: int = 0
    rivals: int | None = None
    first: bool = False
    trial: Trial = field(default_factory=Trial)


@dataclass
class Scheduler:
    """Spends passes on the targets of one ledger.

    Attributes:
        worth: The least chance of a break that is worth one pass.
        alike: Whether one attack's results speak for the next one's.
        decay: The share of an attack's gain to expect of the next, until restarts break samples.
        expected: The gain to assume of the next attack, until its own is measured.
        floor: What a job may gain whatever has been measured, where gradients mislead.
        luck: What random changes gained on the gradient attacks' best points, if it counts.
        jobs: How many the last attack ran.
        spread: How far its jobs ended from their targets' best points, for better or worse.
        left_by_descents: The survivors before the first restart.
    """

    ledger: Ledger
    worth: float
    alike: bool = True
    decay: float = DECAY
    expected: float = 0.4
    floor: float = 0.0
    luck: float = 0.0
    jobs: int = 0
    spread: float = 0.0
    left_by_descents: int = 0
    _first: Offer | None = None

    def follow(self, offer: Offer, like_the_last: bool) -> float:
        """Spend on the next of a chain of attacks, each of which leaves less for the one after."""
        gain = self.spend(offer, self.expected, self.jobs if like_the_last else 0)
        late = max(0, self.left_by_descents - int(self.ledger.open.sum()))
        decay = min(SLOWEST_DECAY, self.decay ** (1 / (1 + late / _BREAKS_TO_HALVE)))
        # Jobs that all end where others did refute more than those that merely gain nothing.
        unrefuted = max(
            _SCATTER * offer.trial.scatter, self.expected * 0.5 ** (self.jobs / HALF_LIFE)
        )
        self.expected = decay * max(
            gain, min(self.expected, unrefuted if self.alike else torch.inf)
        )
        self.floor *= _FLOOR_DECAY
        return gain

    def spend(self, offer: Offer, expected: float, evidence: int = 0) -> float:
        """Run all jobs that are worth it, nearest first and in growing rounds. Returns the gain.

        `evidence` is the number of like jobs behind `expected`, which then fades more slowly.
        """
        trial = offer.trial
        if offer.first:
            self._first = offer
        if trial.tried is None:
            trial.tried = torch.zeros_like(self.ledger.margins(offer.targeted), dtype=torch.bool)
        while True:
            limits = _limits(len(trial.gains), expected, evidence, max(trial.gain, self.floor))
            samples, slots = self._due(offer, trial.tried, limits)
            if not len(samples):
                self.jobs, self.spread = len(trial.gains), max(trial.gain, trial.scatter)
                return trial.gain
            if not (offer.targeted and self._catch_up(offer, samples, slots)):
                self._run(offer, samples, slots)

    def foresee(self, offers: Sequence[Offer]) -> Iterator[tuple[Tensor, Tensor]]:
        """The samples and slots that `follow` will ask for if each attack gains what is expected.

        It looks as far along the chain as one round has room for.
        """
        expected, floor, room = self.expected, self.floor, _FIRST_ROUND
        for offer in offers:
            tried = torch.zeros_like(self.ledger.margins(offer.targeted), dtype=torch.bool)
            samples, slots = self._due(offer, tried, _limits(0, expected, 0, floor))
            if not 0 < len(samples) <= room:
                return
            yield samples, slots
            expected, floor, room = self.decay * expected, 0.0, room - len(samples)

    def affordable(self, offer: Offer) -> int:
        """How many more jobs fit in the offer's budget."""
        charged = self.ledger.charged[self.ledger.open, offer.account]
        left = offer.budget * len(charged) - float(charged.sum()) if len(charged) else 0
        return int(min(max(0, left / offer.cost), self.ledger.least.numel()))

    def _due(self, offer: Offer, tried: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
        """The n-th nearest target is due if its score is within reach of the n-th limit."""
        if self.worth * offer.cost >= 1:  # not even a certain break is worth so much
            return (torch.zeros(0, dtype=torch.int64),) * 2
        reach = SAFETY * (self.worth * offer.cost) ** (-1 / POWER)
        scores = self.ledger.scores(offer.targeted).masked_fill(tried, torch.inf)
        # Unweighted, so that each attack meets a sentinel at the same rival as the one before did.
        nearest_slots = scores[:, : offer.rivals].argmin(1)
        if offer.first:  # it gains twice as much on a rival that the sweep has left unmoved
            reach, scores = min(2 * reach, _FIRST_REACH), scores * (1 + self.ledger.fallen())
        scores, limits = scores[:, : offer.rivals], reach * limits
        nearest, places = (column[: len(limits)] for column in scores.flatten().sort(stable=True))
        due = places[nearest < limits[: len(nearest)]]
        samples, slots = due // scores.shape[1], due % scores.shape[1]
        if offer.regardless is not None:
            others = (offer.regardless & self.ledger.open & ~tried.any(1)).nonzero()[:, 0]
            others = others[~torch.isin(others, samples)]
            samples = torch.cat([samples, others])
            slots = torch.cat([slots, nearest_slots[others]])
        return samples[: self.affordable(offer)], slots[: self.affordable(offer)]

    def _catch_up(self, offer: Offer, samples: Tensor, slots: Tensor) -> bool:
        """Take the first step where it is missing, or `offer` would be credited with its gain."""
        if self._first is None or offer.first or self._first.trial.tried is None:
            return False
        if (missing := ~self._first.trial.tried[samples, slots]).any():
            self._run(self._first, samples[missing], slots[missing])
        return bool(missing.any())

    def _run(self, offer: Offer, samples: Tensor, slots: Tensor) -> None:
        ledger, trial = self.ledger, offer.trial
        assert trial.tried is not None
        trial.tried[samples, slots] = True
        before, drops = ledger.margins(offer.targeted)[samples, slots], ledger.drops()[samples]
        outcomes = offer.run(samples, slots if offer.targeted else None)
        after = outcomes.margin
        if offer.targeted:
            after = outcomes.rival_margins.gather(1, slots[:, None])[:, 0]
        if not offer.first:  # else a job that doubles a drop would hide half its gain
            drops = ledger.drops()[samples]
        fall = (before - after).nan_to_num(0, 0, 0)
        gains = (fall - ledger.noise[samples]).clamp_min(0).maximum(before * outcomes.broken)
        trial.gains = torch.cat([trial.gains, gains / drops])
        trial.scatter = max(trial.scatter, float((-fall / drops).max()))


def _limits(done: int, expected: float, evidence: int, least: float) -> Tensor:
    """The gain to assume of each job of the next round."""
    counts = done + torch.arange(max(_FIRST_ROUND, _GROWTH * done))
    half_life = max(HALF_LIFE, 2 * evidence**0.5)
    return (expected * 0.5 ** (counts / half_life)).clamp_min(least)
