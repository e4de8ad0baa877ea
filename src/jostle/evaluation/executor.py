"""Runs the jobs that a search asks for, with those of different attacks in one batch."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.engine import Checker, Jobs, Outcomes, Runner
from jostle.engine.loop import run_jobs
from jostle.engine.outcomes import Checked
from jostle.evaluation.gradients import GradientSetup
from jostle.evaluation.record import Record
from jostle.models.classifier import Traits
from jostle.results.examples import Examples
from jostle.rows import take
from jostle.runs.dispatcher import Dispatcher, Work
from jostle.search import policy
from jostle.search.efforts import SEARCH_VERSION
from jostle.search.evidence import Evidence, Round
from jostle.search.plan import Plan, SearchAttack
from jostle.streams import Streams
from jostle.threat import Threat

OWN_KINDS = f"search{SEARCH_VERSION}-"

_OWN_RADII = "each sample's own radius"
_ODD = 1_000_003  # keeps apart the numbers that name a job


@dataclass(frozen=True)
class Order:
    """The jobs of one attack.

    Attributes:
        variants: A number for each job, which tells it from the stage's others on its sample.
        starts: For each sample, the segment and the row of the point to go on from.
    """

    stage: str
    attack: SearchAttack
    jobs: Jobs
    variants: Tensor
    starts: Tensor | None = None


@dataclass(frozen=True)
class Executor:
    """Runs a search's jobs. Once a limit is reached, it gives only the journal's outcomes."""

    data: Samples
    threat: Threat
    checker: Checker
    gradients: GradientSetup
    dispatcher: Dispatcher
    record: Record
    seed: int
    other_radius: str | None = None

    @property
    def traits(self) -> Traits:
        return self.checker.classifier.traits

    @property
    def free_features(self) -> int:
        return self.threat.free_features(math.prod(self.data.shape[1:]))

    @property
    def stopped(self) -> bool:
        return self.dispatcher.stopped_by is not None

    @property
    def runner(self) -> Runner:
        return Runner(self.data, self.threat, self.gradients.stack(), self.checker)

    def at(self, eps: float | Tensor) -> "Executor":
        """Make an executor for another radius, or for one radius for each sample."""
        name = _OWN_RADII if isinstance(eps, Tensor) else f"eps {eps!r}"
        return replace(self, threat=self.threat.at(eps), other_radius=name)

    def search(self, plan: Plan, evidence: Evidence) -> Evidence:
        """Run the rounds that the policy asks for, until it is done or a limit is reached."""
        while not self.stopped and (rounds := policy.next_rounds(plan, evidence, self.seed)):
            orders = [order for round_ in rounds for order in self._orders(round_, evidence)]
            outcomes = self.attack(orders, short=all(round_.stage.short for round_ in rounds))
            by_stage = _by_stage(outcomes, _stages(orders))
            for round_ in rounds:
                found = by_stage.get(round_.stage.name, take(outcomes, slice(0)))
                evidence = evidence.note(found) if self.stopped else evidence.add(round_, found)
        return evidence

    def order(
        self,
        stage: str,
        attack: SearchAttack,
        evidence: Evidence,
        samples: Tensor,
        targets: Tensor | None = None,
    ) -> Order:
        """Make a job for each restart on each of `samples`. A job ends at a clear success."""
        count = len(attack.restarts)
        restart = torch.arange(count).repeat_interleave(len(samples))
        samples, aim = samples.repeat(count), self.threat.goal.aim
        targets = None if targets is None else targets.long().repeat(count)
        variants = restart + (0 if targets is None else (1 + targets) * count)
        jobs = Jobs(
            samples,
            Streams.of(self.seed, samples, f"{stage}/{attack.name}").fork(variants),
            targets,
            enough=evidence.enough[samples],
            gives_up=attack.gives_up,
            rivals=evidence.rivals[samples].long(),
            factors=torch.tensor(attack.restarts)[restart],
        )
        if aim is not None and attack.published:
            jobs = replace(jobs, targets=aim[samples], must_reach_target=True)
        if not attack.warm:
            return Order(stage, attack, jobs, variants)
        start = evidence.point_margin[samples].double().view(torch.int64)
        return Order(stage, attack, jobs, variants + _ODD * start, evidence.point)

    def attack(
        self, orders: Sequence[Order], short: bool = False, kind: str | None = None
    ) -> Outcomes:
        """Run all orders side by side. Without a `kind`, jobs are stored under their attacks."""
        setup, variants, costs = self.gradients, [], []
        for order in orders:
            gradients = setup.stack(setup.second if order.attack.second_opinion else None)
            name = 0 if kind else int(_digest(order.stage, order.attack, gradients.name)[:15], 16)
            variants.append(order.variants + name)
            cost = order.attack.cost * gradients.cost + self.checker.votes
            costs.append(torch.full_like(order.variants, cost))
        samples = torch.cat([order.jobs.samples for order in orders])
        in_half = short and "half" in setup.shortcuts()
        work = partial(self._in_half_first if in_half else self._attack, orders)
        kind = kind or self.kind("attacks")
        return self.run(_stages(orders), kind, samples, torch.cat(variants), torch.cat(costs), work)

    def measure(
        self,
        stage: str,
        attack: SearchAttack,
        evidence: Evidence,
        samples: Tensor,
        targets: Tensor | None = None,
    ) -> Outcomes:
        """Find how low an attack takes the margins. No job ends early, and no example counts."""
        order = self.order(stage, attack, evidence, samples, targets)
        return self.attack([replace(order, jobs=replace(order.jobs, enough=None))])

    def run(
        self,
        stages: str | list[str],
        kind: str,
        samples: Tensor,
        variants: Tensor | int,
        costs: Tensor | int | None,
        work: Callable[[Tensor, int], Iterator[Checked]],
    ) -> Outcomes:
        """Run the jobs that the journal does not hold yet. The arguments are those of `Work`."""
        if self.other_radius == _OWN_RADII:  # at another radius, it is another job
            radii = self.threat.eps.expand(len(self.data), 1)[samples, 0]
            variants = variants + _ODD**2 * radii.view(torch.int64)
        stages = [stages] * len(samples) if isinstance(stages, str) else stages
        if self.other_radius:
            own = self.other_radius == _OWN_RADII
            where = _OWN_RADII if own else f"eps {float(self.threat.eps):.4g}"
            stages = [f"{stage} at {where}" for stage in stages]
        found = self.dispatcher.run(Work(stages, kind, samples, variants, costs, work, Outcomes))
        if found is None:
            return Outcomes.blank(samples[:0], samples[:0])
        for stage, rows in _by_stage(found, stages).items():
            self.record.note_progress(stage, rows.sample[rows.broken])
        return found

    def kind(self, *deciding: object, prefix: str = OWN_KINDS) -> str:
        """Name a set of jobs that differ in nothing but their sample and variant."""
        return prefix + _digest(self.other_radius, *deciding)[:16]

    def points_at(self, places: Tensor, samples: Tensor) -> Tensor:
        """Load each sample's flat point by its segment and row, or NaN where it has none."""
        journal, known = self.dispatcher.journal, places[samples, 0] >= 0
        points = torch.full((len(samples), *self.data.shape[1:]), torch.nan, dtype=torch.float64)
        if known.any():
            stored = Examples(journal.store, journal.names, places[:, 0], places[:, 1])
            points[known] = stored.of(samples[known]).to(points)
        return points.flatten(1)

    def _orders(self, round_: Round, evidence: Evidence) -> list[Order]:
        stage, orders = round_.stage, []
        for attack in stage.attacks:
            samples, targets = round_.samples, None
            if round_.slots is not None:
                targets = evidence.rivals[samples, round_.slots]
            elif attack.rivals:
                rivals = evidence.rivals[samples]
                if not attack.published:  # a published attack keeps the order of the clean logits
                    rivals = rivals.gather(1, evidence.nearest_first[samples])
                rivals = rivals[:, : attack.rivals]
                samples, targets = samples.repeat(rivals.shape[1]), rivals.T.flatten()
            order = self.order(stage.name, attack, evidence, samples, targets)
            if not stage.short or self.traits.random:  # the final vote is taken at the best point
                best = evidence.point_margin[order.jobs.samples]
                order = replace(order, jobs=replace(order.jobs, store_below=best))
            orders.append(order)
        return orders

    def _attack(
        self, orders: Sequence[Order], chosen: Tensor, batch_size: int, half: bool = False
    ) -> Iterator[Checked]:
        """Run the `chosen` jobs, which are numbered through all orders, in one batch."""
        setup, runner = self.gradients, self.runner
        stacks = setup.fast_stack(batch_size, half), setup.stack(setup.second)
        firsts, queues = [0, *accumulate(len(order.jobs) for order in orders)], []
        for order, first in zip(orders, firsts, strict=False):
            starts = None if order.starts is None else partial(self.points_at, order.starts)
            own = replace(runner, gradients=stacks[order.attack.second_opinion], starts=starts)
            numbers = chosen[(chosen >= first) & (chosen < first + len(order.jobs))] - first
            queues.append(own.queue(order.attack.method, order.jobs, numbers))
        for number, findings in run_jobs(queues, batch_size):
            outcomes, points = runner.outcomes(orders[number].jobs, findings)
            yield replace(outcomes, job=outcomes.job + firsts[number]), points

    def _in_half_first(
        self, orders: Sequence[Order], chosen: Tensor, batch_size: int
    ) -> Iterator[Checked]:
        """Run in half precision, and repeat the doubtful jobs at the model's own precision."""
        again = [chosen[:0]]
        for outcomes, examples in self._attack(orders, chosen, batch_size, half=True):
            overflowed, broken = outcomes.nan_gradients > 0, outcomes.broken
            if overflowed.any():
                self.gradients.given_up["half"].append("it overflows")
            doubt = ~broken & (overflowed | (outcomes.zero_gradients > 0) | (outcomes.margin <= 0))
            again.append(outcomes.job[doubt])
            sound = replace(
                outcomes,
                margin=outcomes.checked_margin.where(broken, outcomes.margin),
                nan_gradients=torch.zeros_like(outcomes.nan_gradients),  # no fault of the model
            )
            yield take(sound, (~doubt).nonzero()[:, 0]), examples
        yield from self._attack(orders, torch.cat(again), batch_size)


def _stages(orders: Sequence[Order]) -> list[str]:
    return [order.stage for order in orders for _ in range(len(order.jobs))]


def _by_stage(outcomes: Outcomes, stages: Sequence[str]) -> dict[str, Outcomes]:
    """Split outcomes by the `stages` of their jobs. A stage that has none is left out."""
    rows = defaultdict[str, list[int]](list)
    for row, job in enumerate(outcomes.job.tolist()):
        rows[stages[job]].append(row)
    return {stage: take(outcomes, torch.tensor(own)) for stage, own in rows.items()}


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
