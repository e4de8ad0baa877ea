"""The stages that run a user's own attacks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jostle.attacks.base import CallableAttack
from jostle.devices import callers_default
from jostle.engine import Outcomes, Runner
from jostle.engine.outcomes import Checked
from jostle.errors import InputError
from jostle.evaluation import notices
from jostle.evaluation.own_attacks import OwnAttack, as_candidates, wants_targets
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.scheduler import Offer
from jostle.evaluation.search import WORTH, Search
from jostle.models.classifier import Classifier
from jostle.models.context import seed_model_noise
from jostle.models.extras import Extras, passing
from jostle.results.result import Milestone
from jostle.streams import Streams

_MOST_MILESTONES = 50
_EXPECTED = 0.5  # a gain: it earns an attack a trial on some thirty survivors
_ASSUMED_COST, _MOST_COST = 200, 10_000  # passes. The second keeps any attack worth a trial


def try_functions(search: Search) -> None:
    """On one sample, so that a faulty function shows before the long work."""
    for own in search.request.attacks:
        if not isinstance(own.attack, CallableAttack) and search.ledger.open.any():
            _call_on(search, own, own.attack, search.ledger.survivors()[:1])


def run_attacks(search: Search) -> None:
    """Each attack in turn, on the survivors for which it is worth its passes, or on all."""
    # They were asked for by name, so even a quick run lets them cost what a default one would.
    scheduler = replace(search.scheduler, worth=min(search.scheduler.worth, WORTH["default"]))
    on_all = search.request.effort in ("none", "thorough")
    for own in search.request.attacks:
        if isinstance(own.attack, CallableAttack):
            run, cost = partial(_run_method, search, own, own.attack), 2 * own.attack._length() + 1
        elif search.smaller_radius is None:  # a function has its own radius
            run, cost = partial(_run_function, search, own, own.attack), _ASSUMED_COST
        else:
            continue
        before = int(search.ledger.open.sum())
        if on_all and before:
            run(search.ledger.survivors(), None)
        elif not on_all:
            scheduler.spend(
                Offer(run, min(cost, _MOST_COST), False, search.draw_sentinels()), _EXPECTED
            )
            if search.smaller_radius is None and scheduler.jobs < before:
                search.warn(notices.attack_left_out(own.name, scheduler.jobs, before))


def call_functions_on_all(search: Search) -> None:
    """For the smallest perturbations, a function's example counts where it is nearer."""
    for own in search.request.attacks:
        if not isinstance(own.attack, CallableAttack) and search.record.correct.any():
            outcomes = _call_on(search, own, own.attack, search.record.correct.nonzero()[:, 0])
            search.keep_nearest(outcomes)
            search.finish(own.name)


def kind_of(search: Search, own: OwnAttack) -> str:
    return search.kind(own.name, own.identity, prefix="given-")


def _run_method(
    search: Search, own: OwnAttack, method: CallableAttack[Any], samples: Tensor, _: object
) -> Outcomes:
    ledger, record = search.ledger, search.record
    attack = NamedAttack(own.name, method, 2 * method._length() + 1, kind=kind_of(search, own))
    curve, begun = list[Milestone](), len(record.history)
    for slot in range(min(method._rival_count(), ledger.rivals.shape[1])) or [None]:
        if not len(rest := samples[ledger.open[samples]]):
            break
        before = replace(record.history[-1], stage=own.name, passes=search.dispatcher.spent.total)
        outcomes = search.attack(attack, rest, None if slot is None else ledger.rivals[rest, slot])
        if search.request.effort == "none":  # else the sweep has looked
            ledger.flat[outcomes.sample[outcomes.flat]] = True
            if search.smaller_radius is None:
                curve += [*_by_step(outcomes, before, record.history[-1]), record.history[-1]]
    if curve:
        record.history[begun:] = curve[::-1][:: -(-len(curve) // _MOST_MILESTONES)][::-1]
    margins, broken = ledger.margin[samples], ~ledger.open[samples]
    return Outcomes.blank(samples, samples, margin=margins, broken=broken)


def _by_step(outcomes: Outcomes, before: Milestone, after: Milestone) -> Iterator[Milestone]:
    """Where the attack would have stood, had all its jobs been cut off after so many steps."""
    steps, fell = outcomes.steps.long(), outcomes.steps[outcomes.broken]
    for cut in fell.unique().tolist():
        if (done := int(steps.clamp_max(cut).sum()) / int(steps.sum())) < 1:
            gain = (before.robust_accuracy - after.robust_accuracy) * int((fell <= cut).sum())
            passes = before.passes + round(done * (after.passes - before.passes))
            yield Milestone(after.stage, passes, before.robust_accuracy - gain / len(fell))


def _run_function(
    search: Search, own: OwnAttack, function: Callable[..., Any], samples: Tensor, _: object
) -> Outcomes:
    outcomes = _call_on(search, own, function, samples)
    search.record.note_candidates(f"the candidates of {own.name}", outcomes)
    if not outcomes.steps.any():
        search.warn(notices.uncounted_passes(own.name))
    search.close(outcomes)
    search.finish(own.name)
    if search.traits.saturates:  # its margins are then on another scale than the search's
        return replace(outcomes, margin=torch.full_like(outcomes.margin, torch.inf))
    return outcomes


def _call_on(
    search: Search, own: OwnAttack, function: Callable[..., Any], samples: Tensor
) -> Outcomes:
    work = partial(_call, own.name, function, search.runner, samples, search.request.seed)
    return search.run(own.name, kind_of(search, own), samples, 0, 1, work)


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
        x, about = runner.fetch(samples[jobs])
        model, aim = _CountedModel(classifier, about.extras), about.goal.aim
        named = {"targets": aim.clone()} if aim is not None and wants_targets(function) else {}
        seed_model_noise(classifier.device, int(Streams.of(seed, samples[jobs[:1]], name).keys))
        with torch.enable_grad(), callers_default():
            found = function(model, x.clone(), about.labels.clone(), **named)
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
