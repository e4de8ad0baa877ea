"""Why a figure may be wrong. These read what has been seen, and launch nothing."""

import math

import torch

from jostle.evaluation.clean import CleanPass
from jostle.evaluation.executor import Executor
from jostle.evaluation.notices import GIVE_SURROGATE
from jostle.evaluation.numbering import require_same_numbering
from jostle.evaluation.record import Record
from jostle.evaluation.request import Request
from jostle.models.gradients import Smoothed
from jostle.models.notices import about_state
from jostle.results.notice import HARMFUL_SHARE, Notice
from jostle.search import ranking
from jostle.search.black_box_plans import FEW_FEATURES
from jostle.search.evidence import Evidence
from jostle.search.plan import Plan

_LEAST_TO_JUDGE = 20  # samples, below which a low accuracy may be chance
_MOST_REJECTED = 0.5
_ABOUT_GRADIENTS = {
    *("backward-failed", "missing-gradients", "gradient-free-wins", "gradient-free-gains"),
    *("probabilities", "log-probabilities", "hidden-logits", "ties"),
}
_ALWAYS_UNRELIABLE = {"batch-dependent", "partial"}


def of_the_model(executor: Executor, request: Request) -> None:
    traits, record = executor.traits, executor.record
    record.warnings += [Notice(message, code) for code, message in executor.data.notices]
    record.warnings += about_state(traits)
    if traits.was_training:
        record.warn("training-mode")
    if traits.random:
        record.warn("random-outputs", draws=executor.gradients.draws)
    if traits.backward_error and request.surrogate is None:
        record.warn("backward-failed", error=traits.backward_error)
    if traits.binary_head:
        record.warn("single-output", threshold=0.5 if traits.binary_head == "probability" else 0)
    if traits.output == "probabilities":
        cure = "the logits before the softmax or sigmoid" if traits.squash else "their logarithm"
        record.warn("probabilities", cure=cure)
    elif traits.output == "log-probabilities":
        record.warn("log-probabilities")
    elif traits.squash:
        record.warn("saturating-output", name=traits.squash)


def of_the_clean_pass(executor: Executor, clean: CleanPass) -> None:
    record, threat, labels = executor.record, executor.threat, executor.data.labels
    asked_for_clean = threat.eps.numel() == 1 and not threat.eps.any()
    if not (asked_for_clean or executor.free_features):
        record.warn("nothing-can-change", unreliable=True)
    if executor.traits.any_outputs:
        return
    require_same_numbering(executor.data, clean.prediction, executor.traits.classes)
    if tied := int(clean.tied.sum()):
        record.warn("ties", record.matters(tied), count=tied, total=len(labels))
    if clean.hides_logits:
        record.warn("hidden-logits", unreliable=True)
    abstains = torch.tensor(threat.goal.rejected, dtype=torch.int64)
    rejected = torch.isin(clean.prediction[~torch.isin(labels, abstains)], abstains)
    if (share := float(rejected.double().mean())) > _MOST_REJECTED:
        record.warn("mostly-rejected", unreliable=True, share=share)
    accuracy, classes = float((clean.prediction == labels).double().mean()), executor.traits.classes
    noise = 2 * math.sqrt((classes - 1) / len(labels)) / classes
    if accuracy <= 1 / classes + max(0.02, noise) and len(labels) >= _LEAST_TO_JUDGE:
        record.warn("near-chance", now=True, accuracy=accuracy, classes=classes)


def of_a_search(record: Record, plan: Plan, evidence: Evidence) -> None:
    """Whether its strongest attacks were still finding examples, or gradients led it astray."""
    if not evidence.standing.any():
        return
    if plan.checks and record.matters(evidence.trial(plan.checks[-1]).broken):
        record.warn("still-finding", unreliable=True)
    for ladder in plan.ladders:
        late = sum(evidence.trial(stage).broken for stage in ladder.stages[-2:])
        if not ladder.needs_gradients and record.matters(late):
            record.warn("gradient-free-wins", unreliable=True, count=late)
        if ranking.is_alarmed(ladder, evidence) and evidence.found_slope.any():
            record.warn("gradient-free-gains", unreliable=True)


def at_the_end(executor: Executor, request: Request, evidence: Evidence) -> None:
    record, traits, setup = executor.record, executor.traits, executor.gradients
    flat = "missing-gradients" if traits.gradient == "missing" else "zero-gradients"
    for code, hit in {flat: evidence.flat, "nan-gradients": evidence.met_nan}.items():
        if hit.any():
            harmful = record.matters((hit & (evidence.standing | request.smallest)).sum())
            sequel = f" ({int(hit.sum())} of {int(record.correct.sum())} samples)."
            record.warn(code, harmful, sequel=sequel + f" {GIVE_SURROGATE}" * harmful)
    if isinstance(setup.backward, Smoothed) and setup.backward.failures:
        record.warn("no-smoothing", reason=setup.backward.failures[0])
    if not traits.random:
        if count := int((evidence.unconfirmed & evidence.standing).sum()):
            record.warn("unconfirmed", record.matters(count), count=count)
        if record.matters(count := int(evidence.barely_broken.sum())):
            record.warn("thin-margins", count=count)
    for name, reasons in setup.given_up.items():
        if reasons:
            record.warn("plain-path", name=name, reason=reasons[0])
    if setup.black_box:
        record.warnings = [one for one in record.warnings if one.code not in _ABOUT_GRADIENTS]
        record.warn("black-box")
        hard = request.threat.goal.aim is not None or request.threat.norm.is_count
        if hard and setup.black_box == "labels" and executor.free_features > FEW_FEATURES:
            record.warn("labels-only", unreliable=True)
    if request.effort == "none":
        record.warn("no-search")
    if limit := executor.dispatcher.stopped_by:
        record.warn("partial", unreliable=True, limit=limit)


def of_candidates(record: Record, request: Request, source: str, outside: torch.Tensor) -> None:
    if count := int(outside.sum()):
        alone = request.effort == "none" and record.matters(count)
        record.warn("outside-threat", alone, count=count, total=len(outside), source=source)


def final_warnings(record: Record, request: Request, standing: int) -> tuple[Notice, ...]:
    """A figure with hardly any room to fall is not too high. A stand-in hides no logits."""
    can_fall = request.smallest or standing > HARMFUL_SHARE * record.judged
    inner = any(one.code == "inner-network" for one in record.warnings)
    cured = {"hidden-logits"} if inner or request.surrogate is not None else set()
    return tuple(
        one
        if one.code in _ALWAYS_UNRELIABLE or (can_fall and one.code not in cured)
        else Notice(one.message, one.code)
        for one in record.warnings
    )
