"""The last word on a random model, from draws that no attack has selected on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.evaluation import notices
from jostle.evaluation.search import Search
from jostle.models.context import seed_model_noise
from jostle.rows import put
from jostle.runs.dispatcher import Round
from jostle.streams import Streams

_LEAST_DRAWS = 64
_FEW, _HARMFUL_CLOSE_SHARE = 2, 0.03  # about half of the close votes are lost by chance alone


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
    record, ledger, best = search.record, search.ledger, search.record.best
    examples = best.place
    margins = best.checked_margin.where(best.broken, ledger.margin.double())
    vote = worst = _vote(search, examples.where(best.broken[:, None], ledger.point), margins)
    if (
        search.request.radii or search.request.smallest
    ):  # shrunk examples are no longer the worst points
        worst = _vote(search, ledger.point.where(ledger.point >= 0, examples), -margins)
    failed = vote.sample[best.broken & ~vote.wrong]
    put(best, failed, Outcomes.blank(failed, failed))
    if close := int((record.standing & vote.wrong).sum()):
        many = close > max(_FEW, _HARMFUL_CLOSE_SHARE * record.judged)
        search.warn(notices.close_votes(close, many))
    record.expected_accuracy = 1 - float(worst.error_rate[record.asked].mean())
    record.note_progress("final vote", search.dispatcher.spent.total)


def _vote(search: Search, places: Tensor, names: Tensor) -> Vote:
    """`names` holds a float64 for each sample that tells its point from its others."""

    def work(chosen: Tensor, batch_size: int) -> Iterator[tuple[Vote, None]]:
        for rows in chosen.split(batch_size):
            x, about = search.runner.fetch(rows)
            points = search.points_at(places, rows).to(x).view(x.shape)
            seed = int(Streams.of(search.request.seed, rows[:1], "vote").keys)
            seed_model_noise(search.checker.classifier.device, seed)
            judged = search.checker.judge(points.where(points.isfinite(), x), about, _LEAST_DRAWS)
            yield Vote(rows, rows, judged.wrong, judged.error_rate), None

    samples, kind = torch.arange(len(search.data)), search.kind("vote")
    round_ = Round("final vote", kind, samples, names.view(torch.int64), _LEAST_DRAWS, work, Vote)
    vote = search.dispatcher.run(replace(round_, essential=True))
    assert vote is not None
    return vote
