"""An evaluation in progress at one radius: all that a stage can see and do."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.engine import Checker, Jobs, Outcomes, Runner
from jostle.engine.outcomes import Checked
from jostle.evaluation.clean import CleanPass
from jostle.evaluation.gradients import GradientSetup
from jostle.evaluation.half_precision import in_half_first
from jostle.evaluation.ledger import Ledger
from jostle.evaluation.record import Record
from jostle.evaluation.repertoire import NamedAttack, autoattack_cost
from jostle.evaluation.request import Request
from jostle.evaluation.scheduler import DECAY, SLOW_DECAY, Offer, Scheduler
from jostle.models.classifier import Traits
from jostle.models.gradients import Gradients
from jostle.results.examples import Examples
from jostle.results.notice import HARMFUL_SHARE, Notice
from jostle.rows import concat
from jostle.runs.dispatcher import Dispatcher, Round
from jostle.streams import Streams
from jostle.threat import L1, Threat

SEARCH_VERSION = 4
"""Raise it when an attack changes, so that no search takes another's outcomes for its own."""
OWN_KINDS = f"search{SEARCH_VERSION}-"

WORTH = {"quick": 1 / 40, "default": 1e-5}
"""The least chance of a break that is worth one pass."""

_STIR = 1_000_003
_STORED_FROM = 33  # passes in a job. The points of shorter ones are not worth going on from
_SENTINELS, _SPARE_SENTINELS = 4, 2
_OWN_RADII = "each sample's own radius"

_log = logging.getLogger("jostle")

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
    smaller_radius: float | str | None = None
    scheduler: Scheduler = field(init=False)
    _sentinels: Tensor = field(init=False)

    def __post_init__(self) -> None:
        worth = WORTH.get(self.request.effort, WORTH["default"])
        norm = self.threat.norm
        # Under L1, each kind of attack ends at other vertices, so the late ones still find more.
        decay = SLOW_DECAY if norm is L1 else DECAY
        self.scheduler = Scheduler(self.ledger, worth, alike=not norm.is_sparse, decay=decay)
        self._sentinels = self.ledger.survivors()[:0]

    @property
    def traits(self) -> Traits:
        return self.checker.classifier.traits

    @property
    def free_features(self) -> int:
        return self.threat.free_features(math.prod(self.data.shape[1:]))

    @property
    def runner(self) -> Runner:
        return Runner(self.data, self.threat, self.gradients.stack(), self.checker)

    def at(self, eps: float | Tensor, open_samples: Tensor) -> "Search":
        """A fresh search of some samples at a smaller radius, or at one for each."""
        threat, ledger = self.threat.at(eps), self.ledger.restarted(open_samples)
        return replace(
            self,
            threat=threat,
            ledger=ledger,
            smaller_radius=_OWN_RADII if isinstance(eps, Tensor) else eps,
        )

    def warn(self, notice: Notice, now: bool = False) -> None:
        """With `now` it is also logged, for a user who wonders why the run takes long."""
        if notice not in self.record.warnings:
            self.record.warnings.append(notice)
            if now and self.dispatcher.progress.leads:
                _log.warning("jostle: %s", notice)

    def matters(self, samples: int) -> bool:
        """Whether so many samples could move the figure. A single odd one never does."""
        return samples > max(1, HARMFUL_SHARE * self.record.judged)

    def draw_sentinels(self) -> Tensor:
        """Marks a few random survivors, which meet the first attacks whatever their scores."""
        survivors = self.ledger.survivors()
        lottery = Streams.of(self.request.seed, survivors, "sentinels").keys.argsort()
        self._sentinels = survivors[lottery[: _SENTINELS + _SPARE_SENTINELS]]
        return torch.zeros_like(self.ledger.open).index_fill(0, self._sentinels, True)

    def sentinels(self) -> Tensor:
        """Those that still stand. A new one would credit its next attack with the earlier gains."""
        standing = self._sentinels[self.ledger.open[self._sentinels]][:_SENTINELS]
        return torch.zeros_like(self.ledger.open).index_fill(0, standing, True)

    def offer(
        self, attack: NamedAttack, regardless: Tensor | None = None, budget: float = torch.inf
    ) -> Offer:
        """`budget` counts in AutoAttack's cost for one survivor. Its attacks get all of that."""

        def run(samples: Tensor, slots: Tensor | None) -> Outcomes:
            targets = None if slots is None else self.ledger.rivals[samples, slots]
            return self.attack(attack, samples, targets)

        norm = self.threat.norm
        budget = 1.0 if attack.standard else budget
        passes = budget * autoattack_cost(norm, self.traits.classes) / self.gradients.draws
        allowed = passes if attack.method._supports(norm) else 0
        return Offer(
            run,
            attack.cost,
            attack.rivals > 0,
            regardless,
            allowed,
            int(attack.standard),
            attack.rivals or None,
        )

    def attack(
        self, attack: NamedAttack, samples: Tensor, targets: Tensor | None = None
    ) -> Outcomes:
        """Run a job for each of `samples`, which may repeat, and record what they find."""
        ledger, outcomes = self.ledger, self.side_by_side([(attack, samples, targets)])
        ledger.charged[:, int(attack.standard)].index_add_(
            0, samples, torch.full_like(samples, attack.cost)
        )
        ledger.note(outcomes)
        self.close(outcomes)
        self.finish(attack.name)
        return outcomes

    def side_by_side(self, calls: Sequence[tuple[NamedAttack, Tensor, Tensor | None]]) -> Outcomes:
        """Run attacks of one family in shared batches. `attack` later finds those jobs done."""
        family = calls[0][0].family
        jobs, variants = concat([self._jobs_and_variants(*call) for call in calls])
        work = partial(self._attack, family, jobs)
        return self.run_attack(family, self.gradients.stack(), jobs.samples, variants, work)

    def try_out(
        self,
        attack: NamedAttack,
        samples: Tensor,
        runner: Runner,
        enough: Tensor | None,
        targets: Tensor | None = None,
    ) -> Outcomes:
        """Attack with other gradients or in another threat. Nothing that is found there counts."""
        jobs = replace(self.jobs(attack, samples, targets), enough=enough)
        work = partial(runner.attack, attack.method, jobs, checked=False)
        outcomes = self.run_attack(
            attack, runner.gradients, samples, _by_target(samples, targets), work
        )
        self.finish(attack.name)
        return outcomes

    def points_at(self, places: Tensor, samples: Tensor) -> Tensor:
        """Flat stored points, by each sample's segment and row. NaN where it has none."""
        journal, known = self.dispatcher.journal, places[samples, 0] >= 0
        points = torch.full((len(samples), *self.data.shape[1:]), torch.nan, dtype=torch.float64)
        if known.any():
            stored = Examples(journal.store, journal.names, places[:, 0], places[:, 1])
            points[known] = stored.of(samples[known]).to(points)
        return points.flatten(1)

    def jobs(self, attack: NamedAttack, samples: Tensor, targets: Tensor | None) -> Jobs:
        """Each ends at a firm example."""
        streams = Streams.of(self.request.seed, samples, attack.name).fork(attack.repeat)
        if targets is not None:
            targets = targets.long()
            streams = streams.fork(targets)
        enough, rivals = self.ledger.firm[samples], self.ledger.rivals[samples].long()
        jobs, aim = (
            Jobs(samples, streams, targets, enough=enough, rivals=rivals),
            self.threat.goal.aim,
        )
        if aim is not None and (attack.standard or attack.kind):  # as they were published
            return replace(jobs, targets=aim[samples], must_reach_target=True)
        return jobs

    def run_attack(
        self,
        attack: NamedAttack,
        gradients: Gradients,
        samples: Tensor,
        variants: Tensor | int,
        work: Work,
    ) -> Outcomes:
        cost = attack.cost * gradients.cost + self.checker.votes
        kind = attack.kind or self.kind(attack, gradients.name)
        return self.run(attack.name, kind, samples, variants, cost, work)

    def kind(self, *deciding: object, prefix: str = OWN_KINDS) -> str:
        """A name for the jobs that differ in nothing but their sample and variant."""
        text = repr([self.smaller_radius, *deciding])
        return prefix + hashlib.sha256(text.encode()).hexdigest()[:16]

    def run(
        self, stage: str, kind: str, samples: Tensor, variants: Tensor | int, cost: int, work: Work
    ) -> Outcomes:
        if self.smaller_radius == _OWN_RADII:  # at another radius, it is another job
            variants = variants + _STIR * self.threat.eps.expand(len(self.data), 1)[
                samples, 0
            ].view(torch.int64)
        round_ = Round(self.label(stage), kind, samples, variants, cost, work, Outcomes)
        if (outcomes := self.dispatcher.run(round_)) is None:
            raise Stopped
        return outcomes

    def close(self, outcomes: Outcomes) -> None:
        """Keep each sample's example of least margin."""
        samples, margins = outcomes.sample, outcomes.checked_margin
        better = self.ledger.open[samples] | (margins < self.record.best.checked_margin[samples])
        self.ledger.open[self.record.keep(outcomes, better, by=margins)] = False

    def keep_nearest(self, outcomes: Outcomes) -> None:
        nearer = outcomes.distance < self.record.best.distance[outcomes.sample]
        self.ledger.open[self.record.keep(outcomes, nearer, by=outcomes.distance)] = False

    def finish(self, stage: str) -> None:
        self.record.note_progress(self.label(stage), self.dispatcher.spent.total)
        standing = int(self.record.standing.sum())
        self.dispatcher.progress.status = f" ({standing} of {self.record.judged} standing)"
        if self.dispatcher.stopped_by:
            raise Stopped

    def label(self, stage: str) -> str:
        if (radius := self.smaller_radius) is None:
            return stage
        return f"{stage} at {radius if isinstance(radius, str) else f'eps {radius:.4g}'}"

    def _jobs_and_variants(
        self, attack: NamedAttack, samples: Tensor, targets: Tensor | None
    ) -> tuple[Jobs, Tensor]:
        jobs, best = self.jobs(attack, samples, targets), self.ledger.point_margin[samples]
        variants = _by_target(samples, targets)
        if attack.warm or attack.cost >= _STORED_FROM or self.traits.random:
            jobs = replace(jobs, store_below=best)
        if attack.warm:  # from another point, it is another job
            variants = best.double().view(torch.int64)
        if attack.style:
            jobs = replace(jobs, style=torch.tensor(attack.style).repeat(len(samples), 1))
            variants = variants + (attack.repeat << 32)
        return jobs, variants

    def _attack(
        self, attack: NamedAttack, jobs: Jobs, chosen: Tensor, batch_size: int
    ) -> Iterator[Checked]:
        def run(chosen: Tensor, half: bool) -> Iterator[Checked]:
            runner = replace(self.runner, gradients=self.gradients.fast_stack(batch_size, half))
            if attack.warm:
                runner = replace(runner, starts=partial(self.points_at, self.ledger.point))
            return runner.attack(attack.method, jobs, chosen, batch_size)

        if attack.coarse and "half" in self.gradients.shortcuts():
            return in_half_first(run, chosen, self.gradients.given_up["half"])
        return run(chosen, half=False)


def _by_target(samples: Tensor, targets: Tensor | None) -> Tensor:
    return torch.zeros_like(samples) if targets is None else 1 + targets.long()
