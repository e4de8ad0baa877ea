"""Take in examples from outside this search: the user's, and those of earlier calls."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.engine.outcomes import Checked
from jostle.evaluation import diagnostics
from jostle.evaluation.executor import OWN_KINDS, Executor
from jostle.evaluation.phases.own_attacks import kind_of
from jostle.evaluation.request import Request
from jostle.rows import concat
from jostle.runs.fingerprints import fingerprint
from jostle.runs.journal import Segment
from jostle.search.evidence import Evidence

EXAMPLES = "given examples"


def check_examples(executor: Executor, request: Request) -> None:
    """Check and store the given examples. They count once a function below has kept them."""
    if (examples := request.examples) is None:
        return
    runner, record, samples = executor.runner, executor.record, torch.arange(len(executor.data))

    def work(chosen: Tensor, batch_size: int) -> Iterator[Checked]:
        for rows in chosen.split(batch_size):
            outcomes, x = Outcomes.blank(rows, rows), runner.inputs(rows)
            yield runner.check_foreign(outcomes, x, examples[rows], record.correct[rows])

    kind = executor.kind(fingerprint([examples]), prefix="given-")
    outcomes = executor.run(EXAMPLES, kind, samples, 0, executor.checker.votes, work)
    diagnostics.of_candidates(record, request, "the given examples", outcomes.outside)


def keep_examples_from_before(executor: Executor, evidence: Evidence) -> Evidence:
    """Keep the examples that were stored before the search began, so that it skips their samples.

    Later examples wait, so that the search runs the same jobs as in the call that stored them.
    """
    segments = executor.dispatcher.journal.segments
    began = min((s.order for s in segments if s.kind.startswith(OWN_KINDS)), default=torch.inf)
    return _keep(executor, evidence, lambda segment: segment.order < began)


def keep_other_examples(executor: Executor, evidence: Evidence, request: Request) -> Evidence:
    """Keep the examples from outside the search, unless this call's attacks will replay them."""
    if executor.other_radius:
        return evidence
    coming = (OWN_KINDS, *(kind_of(executor, own) for own in request.attacks))
    return _keep(executor, evidence, lambda segment: not segment.kind.startswith(coming))


def keep_all(executor: Executor, evidence: Evidence, request: Request) -> Evidence:
    """Keep every stored example and count all stored work, whatever this call asked for."""
    dispatcher, record, before = executor.dispatcher, executor.record, evidence.standing
    dispatcher.count(range(len(dispatcher.journal.segments)))
    if found := [segment.broken for segment in dispatcher.journal.segments if segment.broken]:
        stored = concat(found)
        if request.smallest:
            evidence = evidence.with_nearest(stored)
        for eps in request.radii:
            counts = stored.broken & stored.within(eps) & ~evidence.within(eps)[stored.sample]
            evidence = evidence.with_nearest(replace(stored, broken=counts))
        evidence = evidence.with_examples(stored, stored.checked_margin)
    kept = (before & ~evidence.standing).nonzero()[:, 0]
    if len(kept) or dispatcher.spent.total > record.history[-1].passes:
        record.note_progress("earlier work", kept)
    return evidence


def _keep(executor: Executor, evidence: Evidence, wanted: Callable[[Segment], bool]) -> Evidence:
    segments = filter(wanted, executor.dispatcher.journal.segments)
    for segment in sorted(segments, key=lambda segment: segment.order):
        if (found := segment.broken) and evidence.standing[found.sample].any():
            evidence = evidence.with_examples(found, found.checked_margin)
            executor.dispatcher.count([segment.number])
            executor.record.note_progress(segment.stage, found.sample)
    return evidence
