"""What runs next: the ranking's jobs, and then checks of the ranking on random survivors."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.results.result import Audit, Check
from jostle.results.statistics import RISK, most_unseen, sample_size
from jostle.search import ranking
from jostle.search.evidence import Evidence, Prediction, Round
from jostle.search.plan import Plan, Stage
from jostle.search.settings import Settings
from jostle.streams import Streams


def next_round(plan: Plan, evidence: Evidence, seed: int) -> Round | None:
    """None once the search is over."""
    if not evidence.standing.any():
        return None
    refuted = [stage for stage in plan.checks if evidence.trial(stage).refuted]
    settings = _widened(plan.settings, len(refuted))
    for stage in (*plan.opening, *refuted):
        if round_ := _on_all(stage, evidence):
            return round_
    for ladder in plan.ladders:
        if round_ := ranking.next_round(ladder, evidence, settings):
            return round_
    for number, stage in enumerate(plan.checks):
        wanted = (
            not number or plan.checks[number - 1] in refuted or _is_cheap(stage, plan, evidence)
        )
        if not wanted:
            break
        if stage.name not in evidence.trials:
            return _check(plan, number, evidence, seed)
    for stage in plan.closing:
        if round_ := _on_all(stage, evidence):
            return round_
    return _audit(plan, evidence, seed)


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
    trial, unseen = evidence.trial(stage), 0
    if (tested := trial.prediction) and (
        unmet := int((evidence.standing & ~trial.met[:, 0]).sum())
    ):
        unseen = min(unmet, most_unseen(tested.population, tested.drawn, risk))
    *others, last = dict.fromkeys(attack.name for attack in stage.attacks)
    attacks = f"{', '.join(others)} and {last}" if others else last
    return Check(attacks, len(trial.gains), trial.broken, unseen / evidence.judged)


def _widened(settings: Settings, refutations: int) -> Settings:
    return replace(
        settings,
        reach=settings.reach * settings.widening**refutations,
        patience=settings.patience * settings.deepening**refutations,
    )


def _check(plan: Plan, number: int, evidence: Evidence, seed: int) -> Round:
    stage, survivors, settings = plan.checks[number], evidence.survivors, plan.settings
    size = len(survivors)
    if not _is_cheap(stage, plan, evidence):
        tolerated = int(settings.tolerance * evidence.judged)
        stages = (*plan.opening, *(one for ladder in plan.ladders for one in ladder.stages))
        spent = sum(one.cost() * len(evidence.trial(one).gains) for one in stages)
        affordable = int(settings.check_share * spent / stage.cost(evidence.least.shape[1]))
        size = max(sample_size(size, tolerated, _risk(number)), affordable)
    drawn = _shuffled(survivors, stage, seed)[:size]
    # The first check is weak, so it need not break a sample to show that the ranking is wrong.
    floors = None if number else ranking.floors(plan.ladders[0], evidence, settings)[drawn]
    return Round(stage, drawn, prediction=Prediction(len(survivors), len(drawn), floors))


def _audit(plan: Plan, evidence: Evidence, seed: int) -> Round | None:
    if (audit := plan.audit) is None:
        return None
    if audit.stage.name in evidence.trials:
        return _on_all(audit.stage, evidence) if evidence.trial(audit.stage).refuted else None
    order = ranking.scores(evidence, audit.stage)[:, 0].argsort(stable=True)
    others = order[audit.nearest : len(evidence.survivors)]
    drawn = _shuffled(others, audit.stage, seed)[: audit.size]
    samples = torch.cat([order[: min(audit.nearest, len(evidence.survivors))], drawn])
    return Round(audit.stage, samples, prediction=Prediction(len(others), len(drawn)))


def _on_all(stage: Stage, evidence: Evidence) -> Round | None:
    samples = (evidence.standing & ~evidence.trial(stage).met[:, 0]).nonzero()[:, 0]
    return Round(stage, samples) if len(samples) else None


def _is_cheap(stage: Stage, plan: Plan, evidence: Evidence) -> bool:
    """Few survivors say little about an attack, but it costs little to give them all of it."""
    cost = len(evidence.survivors) * stage.cost(evidence.least.shape[1])
    return cost <= plan.settings.spare_passes


def _risk(number: int) -> float:
    """The chances that each check misleads add up to less than `RISK`, however many there are."""
    return RISK / 2 ** (number + 1)


def _shuffled(samples: Tensor, stage: Stage, seed: int) -> Tensor:
    return samples[Streams.of(seed, samples, f"sample for {stage.name}").keys.argsort()]
