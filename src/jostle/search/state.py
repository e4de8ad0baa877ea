"""A search in progress: the policies' one handle on rounds, margins and examples."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.execution.dispatcher import Dispatcher, Round
from jostle.results.examples import Examples
from jostle.results.store import Table
from jostle.search.bench import SHRINK_STEPS, Bench, Jobs
from jostle.search.ledger import Ledger, Proofs
from jostle.search.moves import Move
from jostle.streams import Streams

SEARCH_VERSION = 2
"""Raise it when the rounds change, so that no search takes another's outcomes for its own."""

BUDGET_PER_SAMPLE = 1000
"""Passes per correct sample up to which the search escalates: a tenth of AutoAttack's."""
LEAST_BUDGET = 50_000

_OWN_ROUNDS = f"search{SEARCH_VERSION}-"


class Stopped(Exception):
    """A limit set by the user was reached. All that was found until then is recorded."""


@dataclass
class Course:
    """What the searches at all radii of one evaluation share."""

    dispatcher: Dispatcher
    proofs: Proofs
    seed: int
    correct: Tensor
    rounds: int = 0
    history: list[tuple[str, int, int]] = field(default_factory=list)
    """After each round: its stage, the passes so far, and the survivors at the full radius."""

    def examples(self) -> Examples:
        store, segments = self.dispatcher.store, self.dispatcher.segments
        return Examples(store, segments, self.proofs.segment, self.proofs.row)


@dataclass
class Search:
    bench: Bench
    ledger: Ledger
    course: Course
    suffix: str = ""
    """Added to the names of stages."""
    charged: int = 0
    """Passes as planned. Unlike those really spent, this is the same after an interruption."""

    def affordable(self, move: Move) -> int:
        """How many more jobs of `move` fit in the budget."""
        budget = max(LEAST_BUDGET, BUDGET_PER_SAMPLE * int(self.course.correct.sum()))
        return max(0, budget - self.charged) // move.cost

    def attack(
        self,
        move: Move,
        samples: Tensor,
        targets: Tensor | None = None,
        variants: Tensor | None = None,
    ) -> Table:
        """Run one job for each of `samples`, which may repeat, and record what they find."""
        outcome = self._attack(move, self.bench, self._jobs(samples, targets, variants))
        self.ledger.note(outcome["sample"], outcome)
        self._close(outcome, move.name)
        return self._finish(move.name, outcome)

    def try_out(self, move: Move, bench: Bench, samples: Tensor, enough: float) -> Table:
        """Attack on another bench, with another view or radius. Nothing found there counts."""
        jobs = replace(self._jobs(samples), enough=torch.full((len(samples),), enough), count=False)
        return self._finish(move.name, self._attack(move, bench, jobs))

    def shrink(self, samples: Tensor) -> None:
        """Replace the examples of `samples` with closer ones, where those are adversarial too."""
        jobs = self._jobs(samples)
        work = partial(self.bench.shrink, jobs, self.course.examples().of)
        cost = SHRINK_STEPS * self.bench.view.draws + self.bench.verifier.votes
        outcome = self._run("shrinking", self.bench, jobs, cost, work)
        closer = outcome["distance"] < self.course.proofs.distance[outcome["sample"]]
        rows = (outcome["broken"] & closer).nonzero()[:, 0]
        self.course.proofs.accept(outcome["sample"][rows], outcome, rows, "shrinking")
        self.course.proofs.thin[outcome["sample"][rows]] = False
        self._finish("shrinking", outcome)

    def take_over(self) -> None:
        """Keep the examples that an earlier release's search left in the run folder."""
        for outcome in self.course.dispatcher.left_over(but=_OWN_ROUNDS):
            self._close(outcome, "an earlier search")

    def at(self, eps: float, open_samples: Tensor) -> "Search":
        """A fresh search of some samples at a smaller radius."""
        bench, ledger = self.bench.at(eps), self.ledger.restarted(open_samples)
        return replace(self, bench=bench, ledger=ledger, suffix=f" at eps {eps:.4g}", charged=0)

    def note_progress(self, stage: str) -> None:
        course, spent = self.course, self.course.dispatcher.spent
        survivors = int((course.correct & ~course.proofs.exists).sum())
        course.history.append((stage + self.suffix, spent.forward + spent.backward, survivors))
        course.dispatcher.progress.status = f" ({survivors} of {len(course.correct)} standing)"

    def _attack(self, move: Move, bench: Bench, jobs: Jobs) -> Table:
        self.charged += len(jobs.samples) * move.cost
        reads = bench.view.draws * (2 if bench.view.backward == "given" else 1)
        cost = move.cost * reads + bench.verifier.votes
        return self._run(move.name, bench, jobs, cost, partial(bench.attack, move, jobs))

    def _jobs(
        self, samples: Tensor, targets: Tensor | None = None, variants: Tensor | None = None
    ) -> Jobs:
        self.course.rounds += 1
        variants = torch.zeros_like(samples) if variants is None else variants
        streams = Streams.of(self.course.seed, samples, f"round {self.course.rounds}").fork(
            variants
        )
        streams = streams if targets is None else streams.fork(targets.long())
        return Jobs(
            samples,
            targets,
            self.ledger.rivals[samples],
            self.ledger.firm[samples],
            streams,
            variants,
        )

    def _run(self, stage: str, bench: Bench, jobs: Jobs, cost: int, work: Any) -> Table:
        digest = hashlib.sha256(f"{stage}{self.suffix}{bench.view}".encode())
        digest.update(jobs.streams.keys.numpy().tobytes())
        key = f"{_OWN_ROUNDS}{self.course.rounds:04d}-{digest.hexdigest()[:12]}"
        round_ = Round(stage + self.suffix, key, len(jobs.samples), cost, work)
        outcome = self.course.dispatcher.run(round_)
        if not len(outcome["job"]):
            raise Stopped
        return outcome

    def _close(self, outcome: Table, stage: str) -> None:
        """Keep each sample's example of least margin."""
        ledger, proofs = self.ledger, self.course.proofs
        rows = outcome["broken"].nonzero()[:, 0]
        rows = rows[outcome["checked_margin"][rows].argsort(descending=True, stable=True)]
        last_of = dict(zip(outcome["sample"][rows].tolist(), rows.tolist(), strict=True))
        rows = torch.tensor(list(last_of.values()), dtype=torch.int64)
        samples = outcome["sample"][rows]
        better = ledger.open[samples] | (outcome["checked_margin"][rows] < proofs.margin[samples])
        rows, samples = rows[better], samples[better]
        proofs.accept(samples, outcome, rows, stage)
        ledger.open[samples] = False
        margins = outcome.get("margin", outcome["checked_margin"])  # shrinking has only the second
        proofs.thin[samples] = margins[rows] >= ledger.firm[samples]

    def _finish(self, stage: str, outcome: Table) -> Table:
        self.note_progress(stage)
        if self.course.dispatcher.stopped_by:
            raise Stopped
        return outcome
