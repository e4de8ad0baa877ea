"""What an evaluation has to report so far. All radii share one record."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.results.notice import Notice
from jostle.results.result import Audit, Milestone
from jostle.rows import concat, put, take
from jostle.runs.journal import Segment


class Record:
    def __init__(self, correct: Tensor, asked: Tensor) -> None:
        samples = torch.arange(len(correct))
        self.asked, self.judged = asked, int(asked.sum())
        """Marks the samples that the question applies to, and counts them."""
        self.correct = correct & asked
        """Marks those on which the attacker has not won already."""
        self.best = Outcomes.blank(samples, samples.clone())
        """For each sample, the job whose example is reported."""
        self.history: list[Milestone] = []
        self.warnings: list[Notice] = []
        self.candidates: dict[str, Counter[bool]] = defaultdict(Counter)
        """For each source outside jostle, how many lay outside the threat and how many inside."""
        self.audit: Audit | None = None
        self.expected_accuracy: float | None = None
        self.settled = False
        """Whether the survivors at the full radius are final."""

    @property
    def standing(self) -> Tensor:
        return self.correct & ~self.best.broken

    def within(self, eps: float) -> Tensor:
        return _within(self.best.distance, eps)

    def keep(self, outcomes: Outcomes, better: Tensor, by: Tensor) -> Tensor:
        """Take each sample's `better` example that is least `by`. Returns those samples."""
        rows = (outcomes.broken & better & self.correct[outcomes.sample]).nonzero()[:, 0]
        rows = rows[by[rows].argsort(descending=True, stable=True)]
        last_of = dict(zip(outcomes.sample[rows].tolist(), rows.tolist(), strict=True))
        kept = take(outcomes, torch.tensor(list(last_of.values()), dtype=torch.int64))
        put(self.best, kept.sample, replace(kept, rival_margins=kept.rival_margins[:, :0]))
        return kept.sample

    def keep_stored(
        self, segments: Iterable[Segment], radii: Sequence[float] = (), nearest: bool = False
    ) -> Tensor:
        """Take the examples that break a sample at all, at more `radii`, or are the `nearest`."""
        if not (found := [segment.broken for segment in segments if segment.broken]):
            return torch.zeros(0, dtype=torch.int64)
        stored = concat(found)
        better = ~self.best.broken[stored.sample]
        if nearest:
            better |= stored.distance < self.best.distance[stored.sample]
        for eps in radii:
            better |= _within(stored.distance, eps) & ~self.within(eps)[stored.sample]
        return self.keep(
            stored, better, stored.distance if radii or nearest else stored.checked_margin
        )

    def note_candidates(self, source: str, outcomes: Outcomes) -> None:
        self.candidates[source] += Counter(outcomes.outside.tolist())

    def note_progress(self, stage: str, passes: int) -> None:
        """One milestone for each stretch of one stage."""
        if self.history and self.history[-1].stage == stage:
            self.history.pop()
        self.history.append(Milestone(stage, passes, int(self.standing.sum()) / self.judged))


def _within(distance: Tensor, eps: float) -> Tensor:
    return distance <= eps * (1 + 1e-9)  # 8-bit levels are not exact in float64
