"""A few numbers per sample: all that the search remembers."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.evaluation.clean import CleanPass

FIRMNESS = 1e-3
"""Of the logits' size. Covers float32's rounding on any device. TF32 is in `Traits.resolution`."""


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
    sloped: Tensor
    """Some gradient was not zero."""
    unranked: Tensor
    """Its score says nothing, since gradients do not lead anywhere."""
    noise: Tensor
    """A change of margin up to this may be rounding, or the luck of a random model."""
    charged: Tensor
    """The passes planned for jostle's attacks and for AutoAttack's, which no resume changes."""
    point: Tensor
    """The segment and the row that hold its best stored point, or −1."""
    point_margin: Tensor
    """The margin there. Short jobs store no points, so it may be above `margin`."""

    @classmethod
    def after(cls, clean: CleanPass, standing: Tensor, resolution: float, noise: float) -> Self:
        """`resolution` is the relative error of the model's logits, from rounding or from noise.

        `noise` is the share of that which is left in the margins that attacks see.
        """
        # Logits that happen to be near zero carry the same absolute error as the others.
        firm = -max(FIRMNESS, resolution) * torch.maximum(clean.size, clean.size.median())
        return cls._fresh(clean.rivals, clean.rival_margins, firm, standing.clone(), noise * -firm)

    def restarted(self, open_samples: Tensor) -> Self:
        """A ledger for another radius, where nothing has been seen yet."""
        return self._fresh(self.rivals, self.clean, self.firm, open_samples, self.noise)

    @classmethod
    def _fresh(
        cls, rivals: Tensor, margins: Tensor, firm: Tensor, standing: Tensor, noise: Tensor
    ) -> Self:
        flags = ("unconfirmed", "met_nan", "flat", "sloped", "unranked")
        return cls(
            rivals.clone(),
            margins,
            least=margins.clone(),
            margin=margins[:, 0].clone(),
            firm=firm,
            open=standing,
            noise=noise,
            charged=torch.zeros(len(standing), 2, dtype=torch.int64),
            point=torch.full((len(standing), 2), -1),
            point_margin=margins[:, 0].clone(),
            **{name: torch.zeros_like(standing) for name in flags},
        )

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

    def fallen(self) -> Tensor:
        """For each rival, the share of the sample's drop by which its margin has fallen."""
        return ((self.clean - self.least) / self.drops()[:, None]).nan_to_num(0).clamp(0, 1)

    def fall(self, samples: Tensor, margins: Tensor) -> float:
        """How far `margins` lie below the clean ones of `samples`, in sum. Never quite 0."""
        clean = self.clean[samples, 0]
        fall = float((clean - margins.to(clean)).nan_to_num(0, 0, 0).sum())
        return max(fall, 1e-3 * float(clean.abs().sum()), 1e-30)  # less is rounding noise

    def margins(self, by_rival: bool) -> Tensor:
        """A column for each rival, or one for the least margin to any class."""
        return self.least if by_rival else self.margin[:, None]

    def scores(self, by_rival: bool) -> Tensor:
        """Margins over the sample's drop: 0 is breaking, 1 needs as much again, ∞ is closed."""
        left = self.margins(by_rival).clamp_min(0) + self.noise[:, None]
        scores = (left / self.drops()[:, None]).nan_to_num()
        return scores.where(self.open[:, None], torch.inf)

    def ranking(self) -> Tensor:
        """The survivors, nearest to breaking first."""
        return self.scores(False)[:, 0].argsort(stable=True)[: int(self.open.sum())]

    def note(self, outcomes: Outcomes) -> None:
        samples = outcomes.sample
        if outcomes.rival_margins.numel():
            rows = samples[:, None].expand_as(outcomes.rival_margins)
            self.least.scatter_reduce_(0, rows, outcomes.rival_margins.to(self.least), "amin")
        self.margin.scatter_reduce_(0, samples, outcomes.margin.to(self.margin), "amin")
        nearest = outcomes.margin.to(self.margin) == self.margin[samples]
        # A class that came nearer than all rivals takes the last one's place.
        new = nearest & (outcomes.leader >= 0) & (self.margin < self.least.amin(1))[samples]
        self.rivals[samples[new], -1] = outcomes.leader[new].to(self.rivals)
        self.least[samples[new], -1] = self.margin[samples[new]]
        stored = outcomes.margin.to(self.margin).where(outcomes.stored, torch.inf)
        self.point_margin.scatter_reduce_(0, samples, stored, "amin")
        best = outcomes.stored & (stored == self.point_margin[samples])
        self.point[samples[best]] = outcomes.place[best]
        seemed_firm = outcomes.margin < self.firm[samples]
        self.unconfirmed[samples[seemed_firm & ~outcomes.broken]] = True
        self.sloped[samples[outcomes.gradients > outcomes.zero_gradients]] = True
        self.met_nan[samples[outcomes.nan_gradients > 0]] = True

    def _own_drops(self) -> tuple[Tensor, float]:
        drops = (self.clean - self.least).amax(1).maximum(self.clean[:, 0] - self.margin)
        moved = drops[self.open & (drops > 0)]
        return drops, float(moved.median()) if len(moved) else torch.finfo(drops.dtype).tiny


def spread(samples: Tensor, most: int) -> Tensor:
    """At even intervals, since data often comes sorted by class."""
    return samples[:: max(1, math.ceil(len(samples) / most))]
