"""The last word on a random model, from draws that no attack has selected on."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.evaluation.search import Search
from jostle.models.context import seed_model_noise
from jostle.rows import put
from jostle.runs.dispatcher import Round
from jostle.streams import Streams

_LEAST_DRAWS = 64


@dataclass(frozen=True)
class Vote:
    job: Tensor
    sample: Tensor
    wrong: Tensor
    error_rate: Tensor


def final_vote(search: Search) -> None:
    """Each sample's worst point is classified anew. An example that fails there is dropped."""
    if not search.traits.random:
        return
    record, ledger, samples = search.record, search.ledger, torch.arange(len(search.data))
    best, runner = record.best, search.runner
    places = torch.stack([best.segment, best.row], 1).where(best.broken[:, None], ledger.point)

    def work(chosen: Tensor, batch_size: int) -> Iterator[tuple[Vote, None]]:
        for rows in chosen.split(batch_size):
            x, labels = runner.fetch(rows)
            points = search.points_at(places, rows).to(x).view(x.shape)
            seed_model_noise(x.device, int(Streams.of(search.request.seed, rows[:1], "vote").keys))
            judgement = search.checker.judge(
                points.where(points.isfinite(), x), labels, _LEAST_DRAWS
            )
            yield Vote(rows, rows, judgement.wrong, judgement.error_rate), None

    which = best.checked_margin.where(best.broken, ledger.margin.double()).view(torch.int64)
    round_ = Round(
        "final vote", search.kind("vote"), samples, which, _LEAST_DRAWS, work, Vote, True
    )
    vote = search.dispatcher.run(round_)
    assert vote is not None
    failed = samples[best.broken & ~vote.wrong]
    put(best, failed, Outcomes.blank(failed, failed))
    record.expected_accuracy = 1 - float(vote.error_rate.mean())
    record.note_progress("final vote", search.dispatcher.spent.total)
