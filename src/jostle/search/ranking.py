"""Spend passes where a break is likely.

A target's *score* is the margin that it has left, over its sample's drop. A job's *gain* is by how
much it lowers that score, so it breaks the target if it gains more than the score. A stage runs on
the targets whose score is within reach of what it has gained on this model so far.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from jostle.search.evidence import Evidence, Round
from jostle.search.plan import Ladder, Stage
from jostle.search.settings import Settings

_MOST_MARGINS = 4_000_000  # in one round, each of whose jobs holds one for every rival


def due_rounds(ladder: Ladder, evidence: Evidence, settings: Settings) -> Iterator[Round]:
    """For each stage that has targets within reach, a round on the nearest of them."""
    if not ladder.stages:
        return
    ranked = scores(evidence, ladder.stages[0])
    ranked[evidence.flat & evidence.standing] = torch.inf if ladder.needs_gradients else 0
    if is_alarmed(ladder, evidence):
        ranked[evidence.standing] = 0
    started, faded = False, 1.0
    for stage, presumed, measured in _gains(ladder, evidence, settings):
        trial = evidence.trial(stage)
        waiting = ranked.masked_fill(trial.met, torch.inf)
        if 0 < stage.rivals < ranked.shape[1]:
            waiting.scatter_(1, evidence.nearest_first[:, stage.rivals :], torch.inf)
        done = len(trial.gains)
        # Rounds grow, so that a gain is measured before much is spent on the strength of it.
        size = max(settings.growth * done, _jobs_to_halve(stage, settings) * settings.growth)
        size = min(size, _MOST_MARGINS / evidence.least.shape[1])
        place = torch.arange(min(waiting.numel(), int(size) + stage.trial + 1))
        fading = faded * presumed * 0.5 ** (place.double() / _jobs_to_halve(stage, settings))
        limits = settings.reach * fading.clamp_min(measured)
        limits[done + place < stage.trial] = torch.inf
        near = (waiting.flatten() <= limits[0].nan_to_num()).nonzero()[:, 0]
        values, order = (part[: len(limits)] for part in waiting.flatten()[near].sort(stable=True))
        due = near[order[values <= limits[: len(values)]]]
        if len(due) and (started or values[0] <= limits[0] * settings.threshold):
            started = True
            slots = due % waiting.shape[1] if stage.rivals else None
            yield Round(stage, due // waiting.shape[1], slots)
            # The stages that join these jobs presume that they will gain nothing.
            faded *= 0.5 ** (len(due) / _jobs_to_halve(stage, settings))


def scores(evidence: Evidence, stage: Stage) -> Tensor:
    """At 0 a target is about to break, and at 1 it needs as much again. A closed one is at ∞.

    Without a drop nothing is known, so the target counts as about to break.
    """
    left = evidence.margins(stage).clamp_min(0) + evidence.noise[:, None]
    known = (left / evidence.drops).nan_to_num().where(evidence.drops > 0, 0)
    return known.where(evidence.standing[:, None], torch.inf)


def is_alarmed(ladder: Ladder, evidence: Evidence) -> bool:
    """Whether its trial has shown that the earlier attacks left much undone."""
    gains = [evidence.trial(stage).gains[: stage.trial] for stage in ladder.stages[:1]]
    return any(len(first) and first.median() > ladder.alarming_gain for first in gains)


def floors(ladder: Ladder, evidence: Evidence, settings: Settings) -> Tensor:
    """The margins that the ranking takes to be out of reach, and so it stopped where it did."""
    gains = torch.full_like(evidence.drops, torch.inf)
    for stage, presumed, measured in reversed(list(_gains(ladder, evidence, settings))):
        gains = gains.where(evidence.trial(stage).met, max(presumed, measured))
    return evidence.least - evidence.noise[:, None] - settings.reach * gains * evidence.drops


def _gains(
    ladder: Ladder, evidence: Evidence, settings: Settings
) -> Iterator[tuple[Stage, float, float]]:
    """For each stage, the gain that is still presumed of it, and the one that was measured.

    A target climbs the ladder in order, so a stage is credited with the gains of those above it.
    """
    gains = [evidence.trial(stage).gains for stage in ladder.stages]
    means = [
        float(g.pow(settings.power).mean().nan_to_num() ** (1 / settings.power)) for g in gains
    ]
    presumed = ladder.presumed_gain
    for number, stage in enumerate(ladder.stages):
        presumed *= 0.5 ** (len(gains[number]) / _jobs_to_halve(stage, settings))
        yield stage, presumed, max(means[number:])
        presumed = max(presumed, ladder.carry * means[number])


def _jobs_to_halve(stage: Stage, settings: Settings) -> float:
    return settings.patience / stage.cost()
