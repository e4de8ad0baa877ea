"""Why a figure may be wrong. A check reads what the search has seen, and launches nothing."""

import math
from collections.abc import Callable, Iterator

import torch

from jostle.evaluation import notices
from jostle.evaluation.search import Search
from jostle.models.gradients import Smoothed
from jostle.models.notices import about_state
from jostle.results.notice import HARMFUL_SHARE, Notice

Check = Callable[[Search], Iterator[Notice]]

_LEAST_TO_JUDGE = 20  # samples, below which a low accuracy may be luck
_MOST_REJECTED = 0.5
_EITHER_WAY = {"batch-dependent"}  # faults that may also make a figure too low


def reading(search: Search) -> Iterator[Notice]:
    for code, message in search.data.notices:
        yield Notice(message, code)


def model(search: Search) -> Iterator[Notice]:
    traits = search.traits
    if traits.was_training:
        yield notices.training_mode()
    if traits.random:
        yield notices.random_outputs(search.gradients.draws)
    yield from about_state(traits)
    if traits.backward_error and search.request.surrogate is None:
        yield notices.failed_backward(traits.backward_error)
    if traits.output == "probabilities":
        yield notices.probabilities(unsquashed=traits.squash is not None)
    elif traits.output == "log-probabilities":
        yield notices.log_probabilities()
    elif traits.squash:
        yield notices.squashed(traits.squash)


def threat(search: Search) -> Iterator[Notice]:
    asked_for_clean = search.threat.eps.numel() == 1 and not search.threat.eps.any()
    if not (asked_for_clean or search.free_features):
        yield notices.nothing_can_change()


def clean_outputs(search: Search) -> Iterator[Notice]:
    clean, count = search.clean, len(search.data)
    if tied := int(clean.tied.sum()):
        yield notices.ties(tied, count, search.matters(tied))
    if clean.hides_logits:
        yield notices.hidden_logits()


def labels(search: Search) -> Iterator[Notice]:
    count, chance = len(search.data), 1 / search.traits.classes
    accuracy = float((search.clean.prediction == search.data.labels).double().mean())
    noise = 2 * math.sqrt(chance * (1 - chance) / count)
    if accuracy <= chance + max(0.02, noise) and count >= _LEAST_TO_JUDGE:
        yield notices.near_chance(accuracy, search.traits.classes)


def rejections(search: Search) -> Iterator[Notice]:
    abstains = torch.tensor(search.threat.goal.rejected, dtype=torch.int64)
    valid = ~torch.isin(search.data.labels, abstains)
    share = torch.isin(search.clean.prediction[valid], abstains).double().mean()
    if share > _MOST_REJECTED:
        yield notices.mostly_rejected(float(share))


def useless_gradients(search: Search) -> Iterator[Notice]:
    ledger, correct = search.ledger, search.record.correct
    searched = search.request.effort in ("default", "thorough")
    faults = {
        "missing" if search.traits.gradient == "missing" else "zero": ledger.flat,
        "nan": ledger.met_nan,
    }
    for kind, hit in faults.items():
        if hit.any():
            harmful = search.matters(
                int((hit & (search.record.standing | search.request.smallest)).sum())
            )
            counts = int(hit.sum()), int(correct.sum())
            yield notices.uncured_gradients(kind, *counts, searched, harmful)


def smoothing(search: Search) -> Iterator[Notice]:
    if isinstance(backward := search.gradients.backward, Smoothed) and backward.failures:
        yield notices.no_smoothing()


def examples(search: Search) -> Iterator[Notice]:
    count = int((search.ledger.unconfirmed & search.record.standing).sum())
    if count and not search.traits.random:
        yield notices.unconfirmed(count, search.matters(count))
    thin = int(search.ledger.thin(search.record.best).sum())
    if search.matters(thin) and not search.traits.random:
        yield notices.thin_examples(thin)


def options(search: Search) -> Iterator[Notice]:
    for name, reasons in search.gradients.given_up.items():
        if reasons:
            yield notices.plain_path(name, reasons[0])
    for source, rows in search.record.candidates.items():
        if outside := rows[True]:
            alone = search.request.effort == "none" and search.matters(outside)
            yield notices.outside_threat(source, outside, rows.total(), alone)
    if search.request.effort == "none":
        yield notices.no_search()


CHECKS: list[Check] = [
    reading,
    model,
    threat,
    clean_outputs,
    rejections,
    useless_gradients,
    smoothing,
    examples,
    options,
]


def all_warnings(search: Search) -> tuple[Notice, ...]:
    """The checks' and the stages'. A figure that has hardly any room to fall is not too high."""
    found = [*(notice for check in CHECKS for notice in check(search)), *search.record.warnings]
    can_fall = (
        search.request.smallest
        or search.record.standing.sum() > HARMFUL_SHARE * search.record.judged
    )
    return tuple(
        one if can_fall or one.code in _EITHER_WAY else Notice(one.message, one.code)
        for one in found
    )
