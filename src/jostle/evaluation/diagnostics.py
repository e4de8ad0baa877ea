"""Why a figure may be wrong. These read what has been seen, and launch nothing."""

import math
from collections.abc import Iterator

import torch

from jostle.evaluation import notices
from jostle.evaluation.clean import CleanPass
from jostle.evaluation.executor import Executor
from jostle.evaluation.record import Record
from jostle.evaluation.request import Request
from jostle.models.gradients import Smoothed
from jostle.models.notices import about_state
from jostle.results.notice import HARMFUL_SHARE, Notice
from jostle.search import ranking
from jostle.search.evidence import Evidence
from jostle.search.plan import Plan

_LEAST_TO_JUDGE = 20  # samples, below which a low accuracy may be luck
_MOST_REJECTED = 0.5
_ALWAYS_GRAVE = {"batch-dependent", "partial"}


def before_the_search(executor: Executor, request: Request, clean: CleanPass) -> None:
    record, labels, classes = executor.record, executor.data.labels, executor.traits.classes
    for code, message in executor.data.notices:
        record.warn(Notice(message, code))
    for notice in (*_of_the_model(executor, request), *_of_the_question(executor, clean)):
        record.warn(notice)
    accuracy, chance = float((clean.prediction == labels).double().mean()), 1 / classes
    noise = 2 * math.sqrt(chance * (1 - chance) / len(labels))
    if accuracy <= chance + max(0.02, noise) and len(labels) >= _LEAST_TO_JUDGE:
        record.warn(notices.near_chance(accuracy, classes), now=True)  # in time for Ctrl-C


def of_a_search(record: Record, plan: Plan, evidence: Evidence) -> None:
    """Whether its strongest attacks were still finding examples, or gradients led it astray."""
    if not evidence.standing.any():
        return
    if plan.checks and record.matters(evidence.trial(plan.checks[-1]).broken):
        record.warn(notices.still_finding())
    for ladder in plan.ladders:
        late = sum(evidence.trial(stage).broken for stage in ladder.stages[-2:])
        if not ladder.needs_gradients and record.matters(late):
            record.warn(notices.gradient_free_wins(late))
    if gradients_mislead(plan, evidence):
        record.warn(notices.gradient_free_gains())


def gradients_mislead(plan: Plan, evidence: Evidence) -> bool:
    """Where gradients are sound, a few random changes to their best points gain nothing."""
    alarmed = any(ranking.is_alarmed(ladder, evidence) for ladder in plan.ladders)
    return alarmed and bool(evidence.found_slope.any())


def after_the_search(executor: Executor, request: Request, evidence: Evidence) -> None:
    record, traits, setup = executor.record, executor.traits, executor.gradients
    flat = "missing" if traits.gradient == "missing" else "zero"
    for kind, hit in {flat: evidence.flat, "nan": evidence.met_nan}.items():
        if hit.any():
            harmful = record.matters((hit & (evidence.standing | request.smallest)).sum())
            counts, searched = (int(hit.sum()), int(record.correct.sum())), request.effort
            record.warn(
                notices.uncured_gradients(
                    kind, *counts, searched in ("default", "thorough"), harmful
                )
            )
    if isinstance(setup.backward, Smoothed) and setup.backward.failures:
        record.warn(notices.no_smoothing())
    if not traits.random:
        if count := int((evidence.unconfirmed & evidence.standing).sum()):
            record.warn(notices.unconfirmed(count, record.matters(count)))
        if record.matters(thin := int(evidence.thin.sum())):
            record.warn(notices.thin_examples(thin))
    for name, reasons in setup.given_up.items():
        if reasons:
            record.warn(notices.plain_path(name, reasons[0]))
    for source, rows in record.candidates.items():
        if outside := rows[True]:
            alone = request.effort == "none" and record.matters(outside)
            record.warn(notices.outside_threat(source, outside, rows.total(), alone))
    if request.effort == "none":
        record.warn(notices.no_search())
    if limit := executor.dispatcher.stopped_by:
        record.warn(notices.stopped(limit))


def final_warnings(record: Record, request: Request, standing: int) -> tuple[Notice, ...]:
    """A figure with hardly any room to fall is not too high. An inner network hides no logits."""
    can_fall = request.smallest or standing > HARMFUL_SHARE * record.judged
    cured = {"hidden-logits"} if notices.inner_network() in record.warnings else set()
    return tuple(
        one
        if one.code in _ALWAYS_GRAVE or (can_fall and one.code not in cured)
        else Notice(one.message, one.code)
        for one in record.warnings
    )


def _of_the_model(executor: Executor, request: Request) -> Iterator[Notice]:
    traits = executor.traits
    if traits.was_training:
        yield notices.training_mode()
    if traits.random:
        yield notices.random_outputs(executor.gradients.draws)
    yield from about_state(traits)
    if traits.backward_error and request.surrogate is None:
        yield notices.failed_backward(traits.backward_error)
    if traits.output == "probabilities":
        yield notices.probabilities(unsquashed=traits.squash is not None)
    elif traits.output == "log-probabilities":
        yield notices.log_probabilities()
    elif traits.squash:
        yield notices.squashed(traits.squash)


def _of_the_question(executor: Executor, clean: CleanPass) -> Iterator[Notice]:
    threat, data = executor.threat, executor.data
    asked_for_clean = threat.eps.numel() == 1 and not threat.eps.any()
    if not (asked_for_clean or executor.free_features):
        yield notices.nothing_can_change()
    if tied := int(clean.tied.sum()):
        yield notices.ties(tied, len(data), executor.record.matters(tied))
    if clean.hides_logits:
        yield notices.hidden_logits()
    abstains = torch.tensor(threat.goal.rejected, dtype=torch.int64)
    share = (
        torch.isin(clean.prediction[~torch.isin(data.labels, abstains)], abstains).double().mean()
    )
    if share > _MOST_REJECTED:
        yield notices.mostly_rejected(float(share))
