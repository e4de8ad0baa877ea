"""Run a user's own attacks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jostle.attacks.base import CallableAttack
from jostle.devices import callers_default
from jostle.engine import Outcomes
from jostle.engine.outcomes import Checked
from jostle.errors import InputError
from jostle.evaluation import diagnostics
from jostle.evaluation.executor import Executor
from jostle.evaluation.own_attacks import OwnAttack, as_candidates, wants_targets
from jostle.evaluation.request import Request
from jostle.models.classifier import Classifier
from jostle.models.context import seed_model_noise
from jostle.models.extras import Extras, passing
from jostle.results.measurement import Milestone
from jostle.search.evidence import Evidence
from jostle.search.plan import SearchAttack
from jostle.streams import Streams

_MOST_MILESTONES = 50


def try_functions(executor: Executor, evidence: Evidence, request: Request) -> None:
    """Call each new function on one sample, so that a fault shows before the long work."""
    tried = {segment.stage for segment in executor.dispatcher.journal.segments}
    for own in request.attacks:
        if not isinstance(own.attack, CallableAttack) and own.name not in tried:
            _call_on(executor, own, own.attack, evidence.survivors[:1])


def run_attacks(executor: Executor, evidence: Evidence, request: Request) -> Evidence:
    """Run each attack on every survivor. A function has its own radius, so it runs only at eps."""
    for own in request.attacks:
        if isinstance(own.attack, CallableAttack):
            by_step = request.effort == "none" and not executor.other_radius
            evidence = _run_method(executor, evidence, own, own.attack, by_step)
        elif not executor.other_radius:
            found = _call_on(executor, own, own.attack, evidence.survivors)
            source = f"the candidates of {own.name}"
            diagnostics.of_candidates(executor.record, request, source, found.outside)
            if len(found) and not found.steps.any():
                executor.record.warn("uncounted-passes", name=own.name)
            evidence = evidence.with_examples(found, found.checked_margin)
    return evidence


def call_functions_on_all(executor: Executor, evidence: Evidence, request: Request) -> Evidence:
    """Call each function on broken samples too, since its example counts where it is nearer."""
    for own in request.attacks:
        if not isinstance(own.attack, CallableAttack):
            samples = evidence.searched.nonzero()[:, 0]
            evidence = evidence.with_nearest(_call_on(executor, own, own.attack, samples))
    return evidence


def kind_of(executor: Executor, own: OwnAttack) -> str:
    """Name an attack's jobs. Those of a user's code are never taken for an earlier call's."""
    return executor.kind(
        own.name, own.settings or executor.dispatcher.journal.call, prefix="given-"
    )


def _least_tried_first(executor: Executor, own: OwnAttack, samples: Tensor) -> Tensor:
    """Order samples so that a call that a limit ends goes on where the one before it stopped."""
    return samples[executor.dispatcher.journal.attempts(own.name)[samples].argsort(stable=True)]


def _run_method(
    executor: Executor,
    evidence: Evidence,
    own: OwnAttack,
    method: CallableAttack[Any],
    by_step: bool,
) -> Evidence:
    attack = SearchAttack(own.name, method, 2 * method._length() + 1, published=True)
    history, curve = executor.record.history, list[Milestone]()
    begun = len(history)
    for slot in range(min(method._rival_count(), evidence.rivals.shape[1])) or [None]:
        samples = _least_tried_first(executor, own, evidence.survivors)
        targets = None if slot is None else evidence.rivals[samples, slot]
        order = executor.order(own.name, attack, evidence, samples, targets)
        order = replace(order, jobs=replace(order.jobs, store_below=evidence.point_margin[samples]))
        before = replace(history[-1], stage=own.name, passes=executor.dispatcher.spent.total)
        outcomes = executor.attack([order], kind=kind_of(executor, own))
        evidence = evidence.note(outcomes)
        if by_step and len(outcomes):
            curve += [*_by_step(outcomes, before, history[-1]), history[-1]]
    if curve:
        history[begun:] = curve[::-1][:: -(-len(curve) // _MOST_MILESTONES)][::-1]
    return evidence


def _by_step(outcomes: Outcomes, before: Milestone, after: Milestone) -> Iterator[Milestone]:
    """Where the attack would have stood, had all its jobs been cut off after so many steps."""
    steps, fell = outcomes.steps.long(), outcomes.steps[outcomes.broken]
    for cut in fell.unique().tolist():
        if (done := int(steps.clamp_max(cut).sum()) / int(steps.sum())) < 1:
            gain = (before.robust_accuracy - after.robust_accuracy) * int((fell <= cut).sum())
            passes = before.passes + round(done * (after.passes - before.passes))
            yield Milestone(after.stage, passes, before.robust_accuracy - gain / len(fell))


def _call_on(
    executor: Executor, own: OwnAttack, function: Callable[..., Any], samples: Tensor
) -> Outcomes:
    samples = _least_tried_first(executor, own, samples)
    work = partial(_call, own.name, function, executor, samples)
    return executor.run(own.name, kind_of(executor, own), samples, 0, None, work)


def _call(
    name: str,
    function: Callable[..., Any],
    executor: Executor,
    samples: Tensor,
    chosen: Tensor,
    batch_size: int,
) -> Iterator[Checked]:
    runner, classifier, seed = executor.runner, executor.checker.classifier, executor.seed
    # A deadline wastes the batch that it cuts off, so batches then start at one row and double.
    size = batch_size if executor.dispatcher.limits.deadline == math.inf else 1
    while len(jobs := chosen[:size]):
        chosen, size = chosen[size:], min(2 * size, batch_size)
        x, annotations = runner.fetch(samples[jobs])
        model, aim = _CountedModel(classifier, annotations.extras), annotations.goal.aim
        named = {"targets": aim.clone()} if aim is not None and wants_targets(function) else {}
        seed_model_noise(classifier.device, int(Streams.of(seed, samples[jobs[:1]], name).keys))
        labels = annotations.goal.given_labels(annotations.labels)
        with torch.enable_grad(), callers_default():
            found = function(model, x.clone(), labels.clone(), **named)
        if not isinstance(found, Tensor | np.ndarray):
            raise InputError(
                f"The attack {name} returned a {type(found).__name__}. It must return the "
                "perturbed inputs alone."
            )
        candidates = as_candidates(f"The attack {name} returned", found, x.shape)
        outcomes = Outcomes.blank(jobs, samples[jobs], steps=torch.full_like(jobs, model.calls))
        yield runner.check_foreign(outcomes, x, candidates, torch.ones(len(jobs), dtype=torch.bool))


class _CountedModel(nn.Module):
    """What a user's function gets for the model. Switching its mode or device harms nothing."""

    def __init__(self, classifier: Classifier, extras: Extras | None) -> None:
        super().__init__()
        self._extras = extras or {}
        self._classifier, self.calls, self.training = classifier, 0, False
        # Libraries look for a parameter to learn the device.
        self.anchor = nn.Parameter(torch.empty(0, device=classifier.device), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        if any(len(rows) != len(x) for rows in self._extras.values()):
            raise InputError(
                "An attack that calls the model on a part of its batch cannot be combined with "
                "further model inputs. Pass all rows in their order, or use a batch size of 1."
            )
        with passing(self._extras):
            scores = self._classifier(x)
        if scores.requires_grad:
            scores.register_hook(self._count_backward)
        return scores

    def _count_backward(self, gradient: Tensor) -> None:
        self._classifier.passes.backward += len(gradient)
