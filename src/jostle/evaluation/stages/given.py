"""Stages for what comes from outside the search: users' attacks, and examples from anywhere."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jostle.attacks.base import CallableAttack
from jostle.engine import Outcomes, Runner
from jostle.engine.outcomes import Checked
from jostle.errors import InputError
from jostle.evaluation import notices
from jostle.evaluation.own_attacks import OwnAttack, as_candidates
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.search import OWN_KINDS, Search
from jostle.models.classifier import Classifier
from jostle.models.context import seed_model_noise
from jostle.results.result import Milestone
from jostle.runs.fingerprints import fingerprint
from jostle.runs.journal import Segment
from jostle.streams import Streams

_EXAMPLES = "given examples"
_MOST_MILESTONES = 50


def check_examples(search: Search) -> None:
    """They are stored now, and count from the stage that keeps them."""
    if (examples := search.request.examples) is None:
        return
    runner, samples = search.runner, torch.arange(len(search.data))

    def work(chosen: Tensor, batch_size: int) -> Iterator[Checked]:
        for rows in chosen.split(batch_size):
            outcomes, (x, _) = Outcomes.blank(rows, rows), runner.fetch(rows)
            yield runner.check_foreign(outcomes, x, examples[rows], search.record.correct[rows])

    kind = search.kind(fingerprint([examples]), prefix="given-")
    outcomes = search.run(_EXAMPLES, kind, samples, 0, search.checker.votes, work)
    _warn_of_outsiders(search, "the given examples", outcomes)


def keep_examples_from_before(search: Search) -> None:
    """The search skips the samples that were broken before it began.

    Later examples wait, so that it runs the same jobs as in the call that stored them.
    """
    segments = search.dispatcher.journal.segments
    began = min((s.order for s in segments if s.kind.startswith(OWN_KINDS)), default=torch.inf)
    _keep(search, lambda segment: segment.order < began)


def keep_other_examples(search: Search) -> None:
    """All from outside the search, but for those that this call's attacks will find again."""
    coming = (OWN_KINDS, *(_kind(search, own) for own in search.request.attacks))
    _keep(search, lambda segment: not segment.kind.startswith(coming))


def run_attacks(search: Search) -> None:
    """Each attack in turn, on the samples that still stand."""
    for own in search.request.attacks:
        if isinstance(own.attack, CallableAttack):
            _run_method(search, own, own.attack)
        elif search.smaller_radius is None and search.ledger.open.any():  # it has its own radius
            _run_function(search, own, own.attack)


def _kind(search: Search, own: OwnAttack) -> str:
    return search.kind(own.name, own.identity, prefix="given-")


def _keep(search: Search, wanted: Callable[[Segment], bool]) -> None:
    for segment in sorted(
        filter(wanted, search.dispatcher.journal.segments), key=lambda s: s.order
    ):
        if len(kept := search.record.keep_stored([segment])):
            search.ledger.open[kept] = False
            search.dispatcher.count([segment.number])
            search.finish(segment.stage)


def _run_method(search: Search, own: OwnAttack, method: CallableAttack[Any]) -> None:
    ledger, record = search.ledger, search.record
    attack = NamedAttack(own.name, method, 2 * method._length() + 1, kind=_kind(search, own))
    slots = range(min(method._rival_count(), ledger.rivals.shape[1])) or [None]
    curve, begun = list[Milestone](), len(record.history)
    for number, slot in enumerate(slots):
        if not len(samples := ledger.survivors()):
            break
        jobs = search.jobs(samples, None if slot is None else ledger.rivals[samples, slot])
        jobs = replace(jobs, streams=Streams.of(search.request.seed, samples).fork(number))
        before = replace(record.history[-1], stage=own.name, passes=search.dispatcher.spent.total)
        outcomes = search.attack(attack, jobs)
        if search.request.effort == "none":  # else the sweep has looked
            ledger.flat[outcomes.sample[outcomes.flat]] = True
        if search.smaller_radius is None:
            curve += [*_by_step(outcomes, before, record.history[-1]), record.history[-1]]
    if curve:
        record.history[begun:] = curve[::-1][:: -(-len(curve) // _MOST_MILESTONES)][::-1]


def _by_step(outcomes: Outcomes, before: Milestone, after: Milestone) -> Iterator[Milestone]:
    """Where the attack would have stood, had all its jobs been cut off after so many steps."""
    steps, fell = outcomes.steps.long(), outcomes.steps[outcomes.broken]
    for cut in fell.unique().tolist():
        if (done := int(steps.clamp_max(cut).sum()) / int(steps.sum())) < 1:
            gain = (before.robust_accuracy - after.robust_accuracy) * int((fell <= cut).sum())
            passes = before.passes + round(done * (after.passes - before.passes))
            yield Milestone(after.stage, passes, before.robust_accuracy - gain / len(fell))


def _run_function(search: Search, own: OwnAttack, function: Callable[..., Any]) -> None:
    samples = search.ledger.survivors()
    work = partial(_call, own.name, function, search.runner, samples, search.request.seed)
    outcomes = search.run(own.name, _kind(search, own), samples, 0, 1, work)
    _warn_of_outsiders(search, f"the candidates of {own.name}", outcomes)
    if not outcomes.steps.any():
        search.warn(notices.uncounted_passes(own.name))
    search.close(outcomes)
    search.finish(own.name)


def _call(
    name: str,
    function: Callable[..., Any],
    runner: Runner,
    samples: Tensor,
    seed: int,
    chosen: Tensor,
    batch_size: int,
) -> Iterator[Checked]:
    classifier = runner.checker.classifier
    for jobs in chosen.split(batch_size):
        (x, labels), model = runner.fetch(samples[jobs]), _CountedModel(classifier)
        seed_model_noise(x.device, int(Streams.of(seed, samples[jobs[:1]], name).keys))
        with torch.enable_grad():
            found = function(model, x.clone(), labels.clone())
        if not isinstance(found, Tensor | np.ndarray):
            raise InputError(
                f"The attack {name} returned a {type(found).__name__}. It must return the "
                "perturbed inputs alone."
            )
        candidates = as_candidates(f"The attack {name} returned", found, x.shape)
        outcomes = Outcomes.blank(jobs, samples[jobs], steps=torch.full_like(jobs, model.calls))
        yield runner.check_foreign(outcomes, x, candidates, torch.ones(len(jobs), dtype=torch.bool))


def _warn_of_outsiders(search: Search, source: str, outcomes: Outcomes) -> None:
    if count := int(outcomes.outside.sum()):
        search.warn(notices.outside_threat(source, count, len(outcomes)))


class _CountedModel(nn.Module):
    """What a user's function gets for the model. Switching its mode or device harms nothing."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self._classifier, self.calls, self.training = classifier, 0, False
        # Libraries look for a parameter to learn the device.
        self.anchor = nn.Parameter(torch.empty(0, device=classifier.device), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        scores = self._classifier(x)
        if scores.requires_grad:
            scores.register_hook(self._count_backward)
        return scores

    def _count_backward(self, gradient: Tensor) -> None:
        self._classifier.passes.backward += len(gradient)
