"""The work that needs images: classify, attack and shrink. Each turns jobs into tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.devices import send
from jostle.engine import Method, Task, in_batches, run_jobs
from jostle.models.classifier import Classifier
from jostle.models.reader import Reader
from jostle.models.shortcuts import Shortcuts
from jostle.models.softening import Swings
from jostle.models.surrogate import View, reader_for
from jostle.parts.logits import lead, nearest_rivals, widen
from jostle.results.store import EXAMPLES, Table
from jostle.rows import take
from jostle.search.feed import Feed
from jostle.search.ledger import TRACKED_RIVALS
from jostle.search.moves import Move
from jostle.search.verifier import Verifier
from jostle.streams import Streams
from jostle.threat import Threat

SHRINK_STEPS = 8


@dataclass(frozen=True)
class Jobs:
    """On the CPU, one row per job."""

    samples: Tensor
    targets: Tensor | None
    rivals: Tensor
    enough: Tensor
    streams: Streams
    variants: Tensor
    count: bool = True
    """Whether their successes go to the verifier."""


@dataclass(frozen=True)
class Bench:
    data: Samples
    threat: Threat
    verifier: Verifier
    view: View
    surrogate: Classifier | None = None
    swings: Swings | None = None
    shortcuts: Shortcuts = field(default_factory=Shortcuts)

    @property
    def classifier(self) -> Classifier:
        return self.verifier.classifier

    @property
    def reader(self) -> Reader:
        classifier = self.shortcuts.laid_out(self.classifier)
        return reader_for(classifier, self.view, self.surrogate, self.swings)

    def fast_reader(self, half: bool, batch_size: int) -> Reader:
        if self.view != View() or not (half or self.shortcuts.compiled):
            return self.reader
        return self.shortcuts.hastened(self.reader, self.classifier, half, batch_size)

    def at(self, eps: float) -> "Bench":
        return replace(self, threat=self.threat.at(eps))

    def fetch(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        device = self.classifier.device
        return send(self.data.inputs(samples), device), send(self.data.labels[samples], device)

    def classify(self, samples: Tensor, batch_size: int) -> Iterator[Table]:
        for batch in samples.split(batch_size):
            x, labels = self.fetch(batch)
            judgement = self.verifier.judge_clean(x, labels, batch)
            seen = judgement.logits if self.view.output == "plain" else widen(self.reader.logits(x))
            rivals = nearest_rivals(seen, labels, TRACKED_RIVALS)
            own, theirs = seen.gather(1, labels[:, None]), seen.gather(1, rivals)
            top, floor = judgement.logits.topk(2).values, seen.amin(1)
            at_floor = seen == floor[:, None]
            classes = torch.arange(1, seen.shape[1] + 1, device=seen.device)
            yield {
                "job": batch,
                "wrong": judgement.wrong,
                "prediction": judgement.prediction,
                "checked_margin": judgement.margin.double(),
                "tied": top[:, 0] == top[:, 1],
                "floor": floor,
                "floor_shared": at_floor.sum(1) > 1,
                "floor_classes": (at_floor * classes**2).sum(1),  # a checksum of which they are
                "rivals": rivals.int(),
                "rival_margins": own - theirs,
                "size": torch.maximum(own, theirs[:, :1]).abs()[:, 0],
            }

    def attack(self, move: Move, jobs: Jobs, chosen: Tensor, batch_size: int) -> Iterator[Table]:
        """A job on which half precision casts any doubt is run again at the model's own."""
        if move.coarse and self.shortcuts.half:
            doubtful = [chosen[:0]]
            for table in self._attack(move.method, jobs, chosen, batch_size, half=True):
                sound, rest = self._sift(table)
                doubtful.append(rest)
                yield sound
            chosen = torch.cat(doubtful)
        yield from self._attack(move.method, jobs, chosen, batch_size, half=False)

    def _sift(self, in_half: Table) -> tuple[Table, Tensor]:
        """The outcomes that stand, and the other jobs."""
        table = {name: column.cpu() for name, column in in_half.items()}
        overflowed, broken = table["nan_gradients"] > 0, table["broken"]
        if overflowed.any():
            self.shortcuts.give_up("half", "it overflows")
        doubtful = ~broken & (overflowed | (table["zero_gradients"] > 0) | (table["margin"] <= 0))
        table["margin"] = table["checked_margin"].to(table["margin"]).where(broken, table["margin"])
        table["nan_gradients"] = torch.zeros_like(table["nan_gradients"])  # no fault of the model
        sound = {name: column[~doubtful] for name, column in table.items() if name != EXAMPLES}
        return sound | {EXAMPLES: table[EXAMPLES]}, table["job"][doubtful]

    def _attack(
        self, method: Method[Any], jobs: Jobs, chosen: Tensor, batch_size: int, half: bool
    ) -> Iterator[Table]:
        device = self.classifier.device
        feed = Feed(self.fetch, jobs.samples[chosen], batch_size)

        def load(positions: Tensor) -> Task:
            batch, (x, labels) = take(jobs, chosen[positions]), feed.next(len(positions))
            return Task(
                self.threat.around(x, batch.samples),
                labels,
                Streams(send(batch.streams.keys, device)),
                None if batch.targets is None else send(batch.targets.long(), device),
                enough=send(batch.enough, device),
                rivals=send(batch.rivals.long(), device),
                variants=send(batch.variants, device),
            )

        found = run_jobs(method, len(chosen), load, self.fast_reader(half, batch_size), batch_size)
        for findings in in_batches(found, batch_size):
            feed.read_ahead()  # while the device catches up: the check below waits for it
            job = chosen[findings.job]
            # A tie can be a success too: the verifier decides.
            hopeful = (findings.margin <= 0).cpu() & jobs.count
            yield self._check(jobs.samples[job], findings.point, hopeful) | {
                "job": job,
                "margin": findings.margin,
                "rival_margins": findings.rival_margins,
                "gradients": findings.gradients.int(),
                "zero_gradients": findings.zero_gradients.int(),
                "nan_gradients": findings.nan_gradients.int(),
            }

    def shrink(
        self, jobs: Jobs, examples: Callable[[Tensor], Tensor], chosen: Tensor, batch_size: int
    ) -> Iterator[Table]:
        """Bisect the line from each clean input to its example, keeping the example firm."""
        for job in chosen.split(batch_size):
            samples = jobs.samples[job]
            x, labels = self.fetch(samples)
            region = self.threat.around(x, samples)
            far = best = examples(samples).to(region.center).flatten(1)
            scale, enough = torch.ones_like(far[:, :1]), jobs.enough[job].to(x.device)
            for halving in range(1, SHRINK_STEPS + 1):
                shorter = scale - 0.5**halving
                trial = region.snap(region.center.lerp(far, shorter))
                margin = lead(widen(self.reader.logits(trial.view_as(x))), labels)
                firm = (margin < enough)[:, None]
                best, scale = trial.where(firm, best), shorter.where(firm, scale)
            yield self._check(samples, best, (scale[:, 0] < 1).cpu()) | {"job": job}

    def _check(self, samples: Tensor, points: Tensor, hopeful: Tensor) -> Table:
        """Put the `hopeful` points before the verifier."""
        count, rows = len(samples), hopeful.nonzero()[:, 0]
        table = {
            "sample": samples,
            "broken": torch.zeros(count, dtype=torch.bool),
            "prediction": torch.full((count,), -1),
            "checked_margin": torch.full((count,), torch.inf, dtype=torch.float64),
            "distance": torch.full((count,), torch.inf, dtype=torch.float64),
            # When tables are joined, uint8 gives way to the type of real examples.
            EXAMPLES: torch.empty(0, *self.data.shape[1:], dtype=torch.uint8),
        }
        if len(rows):
            samples = samples[rows]
            x, labels = self.fetch(samples)
            candidates = self.threat.around(x, samples).snap(points[rows]).to(x.dtype).view(x.shape)
            broken, judgement = self.verifier.confirm(self.threat, x, candidates, labels, samples)
            table["broken"][rows] = broken.cpu()
            table["prediction"][rows] = judgement.prediction.cpu()
            table["checked_margin"][rows] = judgement.margin.double().cpu()
            table["distance"][rows] = self.threat.distance(x, candidates).cpu()
            table[EXAMPLES] = candidates[broken]
        return table
