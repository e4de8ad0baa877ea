"""What runs next: the ranking's jobs, and then checks of the ranking on random survivors."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from jostle.results.measurement import Audit, Check
from jostle.results.statistics import RISK, most_unseen, sample_size
from jostle.search import ranking
from jostle.search.evidence import Evidence, Prediction, Round
from jostle.search.plan import Plan, Stage
from jostle.search.settings import Settings
from jostle.streams import Streams


def next_rounds(plan: Plan, evidence: Evidence, seed: int) -> list[Round]:
    """The rounds that run next, side by side. There are none once the search is over."""
    if not evidence.standing.any():
        return []
    refuted = [stage for stage in plan.checks if evidence.trial(stage).refuted]
    successful = [stage for stage in refuted if evidence.trial(stage).broken]
    settings = _fitted(plan, evidence, len(refuted) + _outdone(plan, evidence))
    return (
        _on_all((*plan.opening, *successful), evidence)
        or _ranked(plan, evidence, settings, seed)
        or _next_check(plan, evidence, seed)
        or _on_all(plan.closing, evidence)
        or _audit(plan, evidence, seed)
    )


def last_check(plan: Plan, evidence: Evidence) -> Check | None:
    """What the strongest stage that met random survivors, or all of them, says of the figure."""
    risks = [*map(_risk, range(len(plan.checks))), *[RISK] * len(plan.closing)]
    for stage, risk in reversed(list(zip(plan.checks + plan.closing, risks, strict=True))):
        if stage.name in evidence.trials:
            return _outcome(stage, evidence, risk)
    return None


def audit(plan: Plan, evidence: Evidence) -> Audit | None:
    if plan.audit is None:
        return None
    found = _outcome(plan.audit.stage, evidence, RISK)
    return Audit(found.checked, found.broken, found.bound)


def _outcome(stage: Stage, evidence: Evidence, risk: float) -> Check:
    trial = evidence.trial(stage)
    unseen = int((evidence.standing & ~trial.met[:, 0]).sum())
    if tested := trial.prediction:
        unseen = min(unseen, most_unseen(tested.population, tested.drawn, risk))
    *others, last = dict.fromkeys(attack.name for attack in stage.attacks)
    attacks = f"{', '.join(others)} and {last}" if others else last
    return Check(attacks, len(trial.gains), trial.broken, unseen / evidence.judged)


def _outdone(plan: Plan, evidence: Evidence) -> bool:
    """Whether a later ladder broke a sample that the first one gave up, which refutes it too."""
    return any(evidence.trial(one).broken for ladder in plan.ladders[1:] for one in ladder.stages)


def _fitted(plan: Plan, evidence: Evidence, refutations: int) -> Settings:
    """The settings for the size of this set, widened and deepened for each refutation."""
    settings = plan.settings
    patience = max(settings.patience, settings.patience_per_sample * evidence.judged)
    few = plan.checks and _is_cheap(plan.checks[0], plan, evidence)
    return replace(
        settings,
        reach=settings.reach * settings.widening**refutations,
        patience=patience * settings.deepening**refutations,
        threshold=1.0 if few else settings.threshold,
    )


def _on_all(stages: Sequence[Stage], evidence: Evidence) -> list[Round]:
    for stage in stages:
        if len(samples := (evidence.standing & ~evidence.trial(stage).met[:, 0]).nonzero()[:, 0]):
            return [Round(stage, samples)]
    return []


def _ranked(plan: Plan, evidence: Evidence, settings: Settings, seed: int) -> list[Round]:
    for ladder in plan.ladders:
        due = ranking.due_rounds(ladder, evidence, settings)
        # Without gradients, a stage takes so many steps that none runs before it is needed.
        if rounds := _side_by_side(due if ladder.needs_gradients else islice(due, 1), settings):
            # A trial rarely finds anything, so the check need not wait for it.
            is_trial = rounds[0].stage.trial and rounds[0].stage.name not in evidence.trials
            return rounds + (_next_check(plan, evidence, seed) if is_trial else [])
    return []


def _side_by_side(due: Iterable[Round], settings: Settings) -> list[Round]:
    """The first round. If it has few jobs, those of the next stages share its model calls."""
    rounds: list[Round] = []
    for one in due:
        if rounds and one.stage.steps > settings.overtaking * rounds[0].stage.steps:
            break
        rounds.append(one)
        if sum(each.jobs for each in rounds) >= settings.width:
            break
    return rounds


def _next_check(plan: Plan, evidence: Evidence, seed: int) -> list[Round]:
    """Beyond the required ones, a stronger check follows a refutation or runs where it is cheap."""
    refuted, required = False, max(plan.required_checks, 1 + _outdone(plan, evidence))
    for number, stage in enumerate(plan.checks):
        if stage.name not in evidence.trials:
            due = refuted or number < required or _is_cheap(stage, plan, evidence)
            return [_check(plan, number, evidence, seed)] if due else []
        refuted = evidence.trial(stage).refuted
    return []


def _check(plan: Plan, number: int, evidence: Evidence, seed: int) -> Round:
    stage, survivors, settings = plan.checks[number], evidence.survivors, plan.settings
    size = len(survivors)  # to sample more than half of them would save little
    if not _is_cheap(stage, plan, evidence):
        tolerated = int(settings.tolerance * evidence.judged)
        stages = (*plan.opening, *(one for ladder in plan.ladders for one in ladder.stages))
        spent = sum(one.cost() * len(evidence.trial(one).gains) for one in stages)
        affordable = int(settings.check_share * spent / stage.cost(evidence.least.shape[1]))
        size = max(sample_size(size, tolerated, _risk(number)), affordable)
    drawn = _shuffled(survivors, stage, seed)[: size if 2 * size <= len(survivors) else None]
    # The first check is weak, so it need not break a sample to show that the ranking is wrong.
    ranked = plan.ladders and not number
    floors = ranking.floors(plan.ladders[0], evidence, settings)[drawn] if ranked else None
    return Round(stage, drawn, prediction=Prediction(len(survivors), len(drawn), floors))


def _audit(plan: Plan, evidence: Evidence, seed: int) -> list[Round]:
    if (audit := plan.audit) is None:
        return []
    if audit.stage.name in evidence.trials:
        return _on_all([audit.stage], evidence) if evidence.trial(audit.stage).refuted else []
    order = ranking.scores(evidence, audit.stage)[:, 0].argsort(stable=True)
    others = order[audit.nearest : len(evidence.survivors)]
    drawn = _shuffled(others, audit.stage, seed)[: audit.size]
    samples = torch.cat([order[: min(audit.nearest, len(evidence.survivors))], drawn])
    return [Round(audit.stage, samples, prediction=Prediction(len(others), len(drawn)))]


def _is_cheap(stage: Stage, plan: Plan, evidence: Evidence) -> bool:
    """Few survivors say little about an attack, but it costs little to give them all of it."""
    affordable = plan.settings.spare_passes / stage.cost(evidence.least.shape[1])
    return len(evidence.survivors) <= math.ceil(affordable)


def _risk(number: int) -> float:
    """The chances that each check misleads add up to less than `RISK`, however many there are."""
    return RISK / 2 ** (number + 1)


def _shuffled(samples: Tensor, stage: Stage, seed: int) -> Tensor:
    return samples[Streams.of(seed, samples, f"sample for {stage.name}").keys.argsort()]
