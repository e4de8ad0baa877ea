"""Stages that take in examples from outside this search: the user's, and those of earlier calls."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.engine.outcomes import Checked
from jostle.evaluation.search import OWN_KINDS, Search
from jostle.evaluation.stages.own_attacks import kind_of
from jostle.runs.fingerprints import fingerprint
from jostle.runs.journal import Segment

EXAMPLES = "given examples"


def check_examples(search: Search) -> None:
    """They are stored now, and count from the stage that keeps them."""
    if (examples := search.request.examples) is None:
        return
    runner, samples = search.runner, torch.arange(len(search.data))

    def work(chosen: Tensor, batch_size: int) -> Iterator[Checked]:
        for rows in chosen.split(batch_size):
            outcomes, x = Outcomes.blank(rows, rows), runner.inputs(rows)
            yield runner.check_foreign(outcomes, x, examples[rows], search.record.correct[rows])

    kind = search.kind(fingerprint([examples]), prefix="given-")
    outcomes = search.run(EXAMPLES, kind, samples, 0, search.checker.votes, work)
    search.record.note_candidates("the given examples", outcomes)


def keep_examples_from_before(search: Search) -> None:
    """The search skips the samples that were broken before it began.

    Later examples wait, so that it runs the same jobs as in the call that stored them.
    """
    segments = search.dispatcher.journal.segments
    began = min((s.order for s in segments if s.kind.startswith(OWN_KINDS)), default=torch.inf)
    _keep(search, lambda segment: segment.order < began)


def keep_other_examples(search: Search) -> None:
    """All from outside the search, but for those that this call's attacks will find again."""
    coming = (OWN_KINDS, *(kind_of(search, own) for own in search.request.attacks))
    if search.smaller_radius is None:
        _keep(search, lambda segment: not segment.kind.startswith(coming))


def keep_all_examples(search: Search) -> None:
    """Whatever this call asked for, no example and no work of an earlier one is lost."""
    dispatcher, record = search.dispatcher, search.record
    dispatcher.count(range(len(dispatcher.journal.segments)))
    kept = record.keep_stored(
        dispatcher.journal.segments, search.request.radii, search.request.smallest
    )
    if len(kept) or dispatcher.spent.total > record.history[-1].passes:
        record.note_progress("earlier work", dispatcher.spent.total)


def _keep(search: Search, wanted: Callable[[Segment], bool]) -> None:
    segments = filter(wanted, search.dispatcher.journal.segments)
    for segment in sorted(segments, key=lambda segment: segment.order):
        if len(kept := search.record.keep_stored([segment])):
            search.ledger.open[kept] = False
            search.dispatcher.count([segment.number])
            search.finish(segment.stage)
