"""The last word on a random model, from draws that no attack has selected on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.engine.outcomes import Checked
from jostle.evaluation.executor import Executor
from jostle.evaluation.request import Request
from jostle.models.context import seed_model_noise
from jostle.runs.dispatcher import Work
from jostle.search import repertoire
from jostle.search.evidence import Evidence
from jostle.streams import Streams

STAGE = "final vote"

_LEAST_DRAWS, _MOST_DRAWS = 64, 1024
_MANY_CLOSE = 0.03  # of the samples. Most narrow majorities are right
_SETTLING = replace(repertoire.descent(16, softness=0.0, step=2.0), warm=True)


@dataclass(frozen=True)
class Vote:
    job: Tensor
    sample: Tensor
    wrong: Tensor
    clear: Tensor
    error_rate: Tensor
    prediction: Tensor
    checked_margin: Tensor
    distance: Tensor


def final_vote(
    executor: Executor, evidence: Evidence, request: Request
) -> tuple[Evidence, float | None]:
    """Each sample's worst point is classified anew, and the majority decides its verdict.

    Returns the expected accuracy too.
    """
    if not executor.traits.random:
        return evidence, None
    record, best = executor.record, evidence.best
    points = evidence.point if request.effort == "none" else _settle(executor, evidence)
    places = best.place.where(best.broken[:, None], points)
    # An example need not be the worst point: an attack ends at its first clear success.
    vote, worst = _vote(executor, places), _vote(executor, points.where(points >= 0, best.place))
    wrong = vote.wrong & evidence.searched & (places[:, 0] >= 0)
    known = {
        name: getattr(vote, name)[wrong] for name in ("prediction", "checked_margin", "distance")
    }
    broken, segment, row = wrong.nonzero()[:, 0], *places[wrong].T
    examples = Outcomes.blank(
        broken, broken, broken=wrong[wrong], segment=segment, row=row, **known
    )
    evidence = evidence.with_best(Outcomes.blank(vote.sample, vote.sample)).with_best(examples)
    if close := int((evidence.standing & ~vote.clear).sum()):
        record.warn("close-votes", close > max(2, _MANY_CLOSE * record.judged), count=close)
    record.note_progress(STAGE, vote.sample, wrong)
    return evidence, 1 - float(worst.error_rate[record.asked].mean())


def _settle(executor: Executor, evidence: Evidence) -> Tensor:
    """The places of the worst points, each of which is the end of one more descent.

    The least margin that a search has seen is partly chance. The last point of a descent is not.
    """
    order = executor.order("settling", _SETTLING, evidence, executor.record.asked.nonzero()[:, 0])
    jobs = replace(order.jobs, keep="last", enough=None)
    runner = replace(executor.runner, starts=lambda rows: executor.points_at(evidence.point, rows))

    def work(chosen: Tensor, batch_size: int) -> Iterator[Checked]:
        for found in runner.run(_SETTLING.method, jobs, batch_size, chosen):
            samples = jobs.samples[found.job]
            outcomes = Outcomes.blank(found.job, samples, stored=torch.ones_like(samples))
            yield outcomes, runner.storable(runner.inputs(samples), samples, found.point)

    cost, kind = _SETTLING.cost * runner.gradients.cost, executor.kind("settling")
    settled = executor.run("settling", kind, jobs.samples, order.variants, cost, work)
    return evidence.point.index_put((settled.sample,), settled.place)


def _vote(executor: Executor, places: Tensor) -> Vote:
    """On the clean input of a sample that has no point."""
    runner, threat, journal = executor.runner, executor.threat, executor.dispatcher.journal
    checker = replace(executor.checker, votes=max(_MOST_DRAWS, executor.checker.votes))

    def work(chosen: Tensor, batch_size: int) -> Iterator[tuple[Vote, None]]:
        for rows in chosen.split(batch_size):
            x, annotations = runner.fetch(rows)
            points = executor.points_at(places, rows).to(x).view(x.shape)
            points = points.where(points.isfinite(), x)
            seed = int(Streams.of(executor.seed, rows[:1], "vote").keys)
            seed_model_noise(checker.classifier.device, seed)
            seen = checker.judge(points, annotations, _LEAST_DRAWS)
            wrong, distance = (
                seen.wrong & threat.admits(x, points, rows),
                threat.distance(x, points),
            )
            found = seen.clear, seen.error_rate, seen.prediction, seen.margin.double(), distance
            yield Vote(rows, rows, wrong, *found), None

    # A segment's number changes when the run starts again, and the end of its name does not.
    names = torch.tensor([*(int(name[-12:], 16) for name in journal.names), 0])
    samples, points = torch.arange(len(places)), names[places[:, 0]] + places[:, 1]
    stages, kind = [STAGE] * len(samples), executor.kind("vote")
    vote = executor.dispatcher.run(
        Work(stages, kind, samples, points, _LEAST_DRAWS, work, Vote, essential=True)
    )
    assert vote is not None
    return vote
