"""A few numbers per sample: all that the search remembers."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.evaluation.clean import CleanPass

FIRMNESS = 1e-3
"""Of the logits' size. Covers TF32, which GPUs use for float32 convolutions by default."""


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
    """The search saw a firm example that the checker rejected."""
    met_nan: Tensor
    """The search read a gradient that was not finite."""
    flat: Tensor
    """The first gradient was zero."""
    beaten: Tensor
    """Search without gradients did better than search with them."""
    probed: Tensor

    @classmethod
    def after(cls, clean: CleanPass, resolution: float) -> Self:
        """`resolution` is the relative error of the model's logits, from rounding or from noise."""
        # Logits that happen to be near zero carry the same absolute error as the others.
        firm = -max(FIRMNESS, resolution) * torch.maximum(clean.size, clean.size.median())
        return cls._fresh(clean.rivals, clean.rival_margins, firm, ~clean.wrong)

    def restarted(self, open_samples: Tensor) -> Self:
        """A ledger for another radius, where nothing has been seen yet."""
        return self._fresh(self.rivals, self.clean, self.firm, open_samples)

    @classmethod
    def _fresh(cls, rivals: Tensor, margins: Tensor, firm: Tensor, standing: Tensor) -> Self:
        flags = (torch.zeros_like(standing) for _ in range(5))
        return cls(rivals, margins, margins.clone(), margins[:, 0].clone(), firm, standing, *flags)

    def thin(self, best: Outcomes) -> Tensor:
        """Marks the samples whose example is adversarial, but not firm."""
        return best.broken & (best.margin >= self.firm)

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
        fall = float((clean - margins.to(clean)).nan_to_num(0, 0, 0).sum())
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

    def note(self, outcomes: Outcomes) -> None:
        samples = outcomes.sample
        rows = samples[:, None].expand_as(outcomes.rival_margins)
        self.least.scatter_reduce_(0, rows, outcomes.rival_margins.to(self.least), "amin")
        self.margin.scatter_reduce_(0, samples, outcomes.margin.to(self.margin), "amin")
        seemed_firm = outcomes.margin < self.firm[samples]
        self.unconfirmed[samples[seemed_firm & ~outcomes.broken]] = True
        self.met_nan[samples[outcomes.nan_gradients > 0]] = True

    def _own_drops(self) -> tuple[Tensor, float]:
        drops = (self.clean - self.least).amax(1).maximum(self.clean[:, 0] - self.margin)
        moved = drops[self.open & (drops > 0)]
        return drops, float(moved.median()) if len(moved) else torch.finfo(drops.dtype).tiny


def spread(samples: Tensor, most: int) -> Tensor:
    """At even intervals, since data often comes sorted by class."""
    return samples[:: max(1, math.ceil(len(samples) / most))]
