"""An evaluation in progress at one radius: all that a stage can see and do."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.engine import Checker, Jobs, Outcomes, Runner
from jostle.engine.outcomes import Checked
from jostle.evaluation.clean import CleanPass
from jostle.evaluation.gradients import GradientSetup
from jostle.evaluation.ledger import Ledger
from jostle.evaluation.record import Record
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.request import Request
from jostle.models.classifier import Traits
from jostle.results.notice import Notice
from jostle.rows import take
from jostle.runs.dispatcher import Dispatcher, Round
from jostle.streams import Streams
from jostle.threat import Threat

SEARCH_VERSION = 3
"""Raise it when an attack changes, so that no search takes another's outcomes for its own."""
OWN_KINDS = f"search{SEARCH_VERSION}-"

BUDGET_PER_SAMPLE = 1000
"""Passes per correct sample up to which the search escalates: a tenth of AutoAttack's."""
LEAST_BUDGET = 50_000

Work = Callable[[Tensor, int], Iterator[Checked]]


class Stopped(Exception):
    """A limit set by the user was reached. All that was found until then is recorded."""


@dataclass
class Search:
    request: Request
    data: Samples
    threat: Threat
    checker: Checker
    gradients: GradientSetup
    dispatcher: Dispatcher
    clean: CleanPass
    ledger: Ledger
    record: Record
    smaller_radius: float | None = None
    charged: int = 0
    """Passes as planned. Unlike those really spent, this is the same after an interruption."""

    @property
    def traits(self) -> Traits:
        return self.checker.classifier.traits

    @property
    def runner(self) -> Runner:
        return Runner(self.data, self.threat, self.gradients.stack(), self.checker)

    def at(self, eps: float, open_samples: Tensor) -> "Search":
        """A fresh search of some samples at a smaller radius."""
        threat, ledger = self.threat.at(eps), self.ledger.restarted(open_samples)
        return replace(self, threat=threat, ledger=ledger, smaller_radius=eps, charged=0)

    def warn(self, notice: Notice) -> None:
        if notice not in self.record.warnings:
            self.record.warnings.append(notice)

    def affordable(self, attack: NamedAttack) -> int:
        """How many more jobs of `attack` fit in the budget."""
        budget = max(LEAST_BUDGET, BUDGET_PER_SAMPLE * int(self.record.correct.sum()))
        return max(0, budget - self.charged) // attack.cost

    def jobs(
        self, samples: Tensor, targets: Tensor | None = None, variants: Tensor | None = None
    ) -> Jobs:
        """One for each of `samples`, which may repeat. Each ends at a firm example."""
        self.record.rounds += 1
        variants = torch.zeros_like(samples) if variants is None else variants
        streams = Streams.of(self.request.seed, samples, f"round {self.record.rounds}").fork(
            variants
        )
        if targets is not None:
            targets = targets.long()
            streams = streams.fork(targets)
        enough, rivals = self.ledger.firm[samples], self.ledger.rivals[samples].long()
        return Jobs(samples, streams, targets, enough=enough, rivals=rivals, variants=variants)

    def attack(self, attack: NamedAttack, jobs: Jobs) -> Outcomes:
        """Run the jobs, and record their margins and examples."""
        outcomes = self.try_out(attack, jobs)
        self.ledger.note(outcomes)
        self.close(outcomes)
        self.finish(attack.name)
        return outcomes

    def try_out(self, attack: NamedAttack, jobs: Jobs, runner: Runner | None = None) -> Outcomes:
        """Run the jobs and record nothing. On a `runner` of their own, no example is checked."""
        self.charged += len(jobs) * attack.cost
        gradients = (runner or self.runner).gradients
        work = partial(self._attack, attack, jobs)
        if runner is not None:
            work = partial(runner.attack, attack.method, jobs, checked=False)
        variants = 0 if jobs.variants is None else jobs.variants
        if jobs.targets is not None:
            variants = variants + ((1 + jobs.targets) << 32)
        cost = attack.cost * gradients.cost + self.checker.votes
        kind = attack.kind or self.kind(attack, gradients.name)
        return self.run(attack.name, kind, jobs.samples, variants, cost, work)

    def kind(self, *deciding: object, prefix: str = OWN_KINDS) -> str:
        """A name for the jobs that differ in nothing but their sample and variant."""
        text = repr([self.smaller_radius, *deciding])
        return prefix + hashlib.sha256(text.encode()).hexdigest()[:16]

    def run(
        self, stage: str, kind: str, samples: Tensor, variants: Tensor | int, cost: int, work: Work
    ) -> Outcomes:
        round_ = Round(self.label(stage), kind, samples, variants, cost, work, Outcomes)
        if (outcomes := self.dispatcher.run(round_)) is None:
            raise Stopped
        return outcomes

    def close(self, outcomes: Outcomes) -> None:
        """Keep each sample's example of least margin."""
        samples, margins = outcomes.sample, outcomes.checked_margin
        better = self.ledger.open[samples] | (margins < self.record.best.checked_margin[samples])
        self.ledger.open[self.record.keep(outcomes, better, by=margins)] = False

    def finish(self, stage: str) -> None:
        self.record.note_progress(self.label(stage), self.dispatcher.spent.total)
        standing = int(self.record.standing.sum())
        self.dispatcher.progress.status = f" ({standing} of {len(self.data)} standing)"
        if self.dispatcher.stopped_by:
            raise Stopped

    def label(self, stage: str) -> str:
        return stage if self.smaller_radius is None else f"{stage} at eps {self.smaller_radius:.4g}"

    def _attack(
        self, attack: NamedAttack, jobs: Jobs, chosen: Tensor, batch_size: int
    ) -> Iterator[Checked]:
        def run(chosen: Tensor, half: bool) -> Iterator[Checked]:
            runner = replace(self.runner, gradients=self.gradients.fast_stack(batch_size, half))
            return runner.attack(attack.method, jobs, chosen, batch_size)

        if attack.coarse and "half" in self.gradients.shortcuts():
            doubtful = [chosen[:0]]
            for outcomes, examples in run(chosen, half=True):
                sound, rest = self._sift(outcomes)
                doubtful.append(rest)
                yield sound, examples
            chosen = torch.cat(doubtful)
        yield from run(chosen, half=False)

    def _sift(self, in_half: Outcomes) -> tuple[Outcomes, Tensor]:
        """The outcomes that stand, and the jobs on which half precision casts any doubt."""
        overflowed, broken = in_half.nan_gradients > 0, in_half.broken
        if overflowed.any():
            self.gradients.given_up["half"].append("it overflows")
        doubtful = ~broken & (overflowed | (in_half.zero_gradients > 0) | (in_half.margin <= 0))
        sound = replace(
            in_half,
            margin=in_half.checked_margin.where(broken, in_half.margin),
            nan_gradients=torch.zeros_like(in_half.nan_gradients),  # no fault of the model
        )
        return take(sound, (~doubtful).nonzero()[:, 0]), in_half.job[doubtful]
