"""A few numbers per sample: all that the search remembers."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from jostle.results.store import Table

TRACKED_RIVALS = 20


@dataclass(frozen=True)
class Proofs:
    """The best checked example of each sample. `segment` is −1 where there is none."""

    segment: Tensor
    row: Tensor
    margin: Tensor
    distance: Tensor
    prediction: Tensor
    thin: Tensor
    """Adversarial, but not firm."""
    stage: list[str | None]
    """The stage that found the first example."""

    @classmethod
    def none(cls, count: int) -> Self:
        def missing() -> Tensor:
            return torch.full((count,), -1)

        def far() -> Tensor:
            return torch.full((count,), torch.inf, dtype=torch.float64)

        thin = torch.zeros(count, dtype=torch.bool)
        return cls(missing(), missing(), far(), far(), missing(), thin, [None] * count)

    @property
    def exists(self) -> Tensor:
        return self.segment >= 0

    def within(self, eps: float) -> Tensor:
        return self.distance <= eps * (1 + 1e-9)  # 8-bit levels are not exact in float64

    def accept(self, samples: Tensor, outcome: Table, rows: Tensor, stage: str) -> None:
        """Take the examples in `rows`, one for each of `samples`."""
        self.segment[samples], self.row[samples] = outcome["segment"][rows], outcome["row"][rows]
        self.margin[samples] = outcome["checked_margin"][rows]
        self.distance[samples] = outcome["distance"][rows]
        self.prediction[samples] = outcome["prediction"][rows]
        for sample in samples.tolist():
            self.stage[sample] = self.stage[sample] or stage


@dataclass(frozen=True)
class Ledger:
    """Margins as the search sees them, to each sample's nearest wrong classes (its rivals)."""

    rivals: Tensor
    clean: Tensor
    least: Tensor
    margin: Tensor
    """The least margin seen to any class."""
    firm: Tensor
    """An example whose margin is below this will survive another batch size or device."""
    open: Tensor
    """Correctly classified, and not broken so far."""
    unconfirmed: Tensor
    """The search saw a firm example that the verifier rejected."""
    met_nan: Tensor
    """The search read a gradient that was not finite."""

    @classmethod
    def begin(cls, rivals: Tensor, margins: Tensor, firm: Tensor, correct: Tensor) -> Self:
        nearest, none = margins[:, 0].clone(), torch.zeros_like(correct)
        return cls(rivals, margins, margins.clone(), nearest, firm, correct, none, none.clone())

    def restarted(self, open_samples: Tensor) -> Self:
        """A ledger for another radius, where nothing has been seen yet."""
        return self.begin(self.rivals, self.clean, self.firm, open_samples)

    def survivors(self) -> Tensor:
        return self.open.nonzero()[:, 0]

    def drops(self) -> Tensor:
        """The most that any of a sample's margins has fallen.

        It is floored at the median, because a sample whose gradient died on the way has a tiny
        drop and would look safe.
        """
        drops, median = self._own_drops()
        return drops.clamp_min(median)

    def stalled(self, share: float) -> Tensor:
        """Marks the survivors whose drop is under `share` of the median."""
        drops, median = self._own_drops()
        return self.open & (drops < share * median)

    def fall(self, samples: Tensor, margins: Tensor) -> float:
        """How far `margins` lie below the clean ones of `samples`, in sum. Never quite 0."""
        clean = self.clean[samples, 0]
        fall = float((clean - margins).nan_to_num(0, 0, 0).sum())
        return max(fall, 1e-3 * float(clean.abs().sum()), 1e-30)  # less is rounding noise

    def scores(self) -> Tensor:
        """Each pair's least margin over its sample's drop: 0 is breaking, ∞ is closed."""
        scores = (self.least.clamp_min(0) / self.drops()[:, None]).nan_to_num()
        return scores.where(self.open[:, None], torch.inf)

    def nearest(self, count: int) -> Tensor:
        """The survivors that came closest to breaking, nearest first."""
        order = self.scores().amin(1).argsort(stable=True)
        return order[: min(count, int(self.open.sum()))]

    def near_any_class(self, limit: float) -> Tensor:
        """Marks the survivors whose least margin, to a rival or not, is within a score."""
        return self.open & (self.margin <= limit * self.drops())

    def near_an_untracked_class(self, limit: float) -> Tensor:
        """The survivors that came closest to a class outside their rivals, within a score."""
        return (self.near_any_class(limit) & (self.margin < self.least.amin(1))).nonzero()[:, 0]

    def note(self, samples: Tensor, outcome: Table) -> None:
        rows = samples[:, None].expand_as(outcome["rival_margins"])
        self.least.scatter_reduce_(0, rows, outcome["rival_margins"].to(self.least), "amin")
        self.margin.scatter_reduce_(0, samples, outcome["margin"].to(self.margin), "amin")
        seemed_firm = outcome["margin"] < self.firm[samples]
        self.unconfirmed[samples[seemed_firm & ~outcome["broken"]]] = True
        self.met_nan[samples[outcome["nan_gradients"] > 0]] = True

    def _own_drops(self) -> tuple[Tensor, float]:
        drops = (self.clean - self.least).amax(1).maximum(self.clean[:, 0] - self.margin)
        moved = drops[self.open & (drops > 0)]
        return drops, float(moved.median()) if len(moved) else torch.finfo(drops.dtype).tiny


def spread(samples: Tensor, most: int) -> Tensor:
    """At even intervals, since data often comes sorted by class."""
    return samples[:: max(1, math.ceil(len(samples) / most))]
