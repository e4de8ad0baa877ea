"""Find each sample's smallest perturbation."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from jostle.attacks.annealed import Annealed
from jostle.attacks.minimal import Minimal
from jostle.evaluation.clean import CLEAR_MARGIN
from jostle.evaluation.executor import Executor, Order
from jostle.evaluation.phases import own_attacks
from jostle.evaluation.phases.radii import Attacking, shrink
from jostle.evaluation.request import Request
from jostle.parts import Corner, ScaleFreeRGD, Zero
from jostle.parts.losses import RivalMargin
from jostle.rows import spread
from jostle.search import ranking, repertoire
from jostle.search.evidence import Evidence
from jostle.search.plan import Plan, SearchAttack

_NARROWER = 0.1  # of a clear margin, which would add to every distance
_FIRST_GUESS = 0.02  # of the box
_TRIED = 8  # samples
_RIVALS, _FOLLOWED, _NEAR_ENOUGH = 9, 3, 1.3
_FEW_FEATURES = 256
_JUST_BELOW, _WELL_BELOW, _FAR_BELOW = 0.98, 0.85, 0.5  # of the distance so far
_ALL_SHARES = [_FAR_BELOW, _WELL_BELOW, _JUST_BELOW]
_MOST_ROUNDS = 6


def _minimal(steps: int, softness: float, step: float, random: bool = False) -> SearchAttack:
    start = Corner() if random else Zero()
    attack = Annealed(
        loss=RivalMargin(), update=ScaleFreeRGD(step), start=start, steps=steps, softness=softness
    )
    method = Minimal(attack)
    return SearchAttack(f"{steps}-step minimisation", method, 2 * method._length() + 1)


_FIRST, _BY_RIVAL = _minimal(8, 0.5, 2.0), _minimal(14, 0.5, 2.0)
_RESTARTS = (
    _minimal(32, 1.0, 4.0, random=True),
    replace(_minimal(32, 0.3, 2.0, random=True), name="second restart of the minimisation"),
)
_REFINING = replace(_minimal(32, 0.0, 0.5), name="refining", warm=True)


def first_estimate(executor: Executor, evidence: Evidence) -> tuple[Evidence, float]:
    """Where no radius is given, smoothing is fitted to the distances of a few samples."""
    attack, tried = replace(_FIRST, name="first estimate"), spread(evidence.survivors, _TRIED)
    evidence = _minimise(executor, evidence, attack, tried)
    return evidence, _typical(executor, evidence)


def minimise(
    executor: Executor, evidence: Evidence, request: Request, plan: Plan, attack: Attacking
) -> Evidence:
    """By gradients, and then by searches at a fixed radius below each distance."""
    unlimited, quick = executor.threat.unlimited, request.effort == "quick"
    narrower = min(1.0, max(_NARROWER, executor.traits.resolution / CLEAR_MARGIN))
    evidence = replace(evidence, enough=evidence.enough * narrower)
    evidence = own_attacks.call_functions_on_all(executor, evidence, request)
    among = evidence.searched if unlimited else evidence.best.broken
    evidence = _minimise(executor, evidence, _FIRST, _listed(among))
    if unlimited:
        evidence = _find_any_example(executor, evidence, plan, attack)
    if executor.gradients.black_box:  # only searches can minimise, and each must cost little
        evidence = shrink(executor, evidence, evidence.best.broken)
        plan = replace(plan, checks=plan.checks[: 1 if quick else 2])
        return _search_down(executor, evidence, dict.fromkeys(_ALL_SHARES, plan), attack)
    evidence = _follow_rivals(executor, evidence)
    samples = _listed(evidence.best.broken)
    for one in (*(() if quick else _RESTARTS), _REFINING):
        evidence = _minimise(executor, evidence, one, samples, evidence.best.prediction[samples])
    if quick:
        return evidence

    tried = torch.zeros_like(among).index_fill(0, spread(samples, _TRIED), True)
    one_check = replace(plan, checks=plan.checks[:1], closing=())
    evidence, trial = _search_below(executor, evidence, tried, _WELL_BELOW, one_check, attack)
    flat, shares = (evidence.flat & evidence.best.broken).sum(), list[float]()
    # Whole numbers bring local optima, and passes are cheap on few features or few samples.
    cheap = math.prod(executor.data.shape[1:]) <= _FEW_FEATURES or len(samples) <= _TRIED
    misled = any(ranking.is_alarmed(ladder, trial) for ladder in plan.ladders)
    if misled or trial.best.broken.sum() > 1 or executor.record.matters(flat):
        executor.record.warn("minimisation-fell-short", now=True)
        shares = _ALL_SHARES
    elif cheap or executor.threat.is_discrete or request.attacks or plan.closing:
        shares = [_JUST_BELOW]
    # A slightly smaller distance matters less than a verdict, so it gets a lighter search.
    light = replace(plan, checks=()).with_settings(reach=plan.settings.reach / 2)
    plans = {
        share: light if share == _JUST_BELOW and not plan.closing else plan for share in shares
    }
    return _search_down(executor, evidence, plans, attack)


def _search_down(
    executor: Executor, evidence: Evidence, plans: dict[float, Plan], attack: Attacking
) -> Evidence:
    """Search at each share of the distances with its plan, for as long as that finds examples."""
    among = torch.zeros_like(evidence.searched)
    for share, plan in plans.items():
        among = evidence.best.broken
        for _ in range(_MOST_ROUNDS):
            evidence, found = _search_below(executor, evidence, among, share, plan, attack)
            if not (among := found.best.broken).any():
                break
    if executor.record.matters(among.sum()):
        executor.record.warn("still-shrinking", unreliable=True, count=int(among.sum()))
    return evidence


def _minimise(
    executor: Executor,
    evidence: Evidence,
    attack: SearchAttack,
    samples: Tensor,
    targets: Tensor | None = None,
) -> Evidence:
    if not len(samples) or executor.gradients.black_box:
        return evidence
    margins, so_far = evidence.clean[samples], evidence.best.distance[samples]
    if targets is not None:
        margins = margins.where(evidence.rivals[samples] == targets[:, None], margins[:, -1:])
    jobs = replace(
        executor.order(attack.name, attack, evidence, samples, targets).jobs,
        keep="nearest",
        store_below=so_far,
        radius=so_far.nan_to_num(posinf=_typical(executor, evidence)),
        clean_margin=margins.amin(1),
    )
    variants = so_far.view(torch.int64) + (0 if targets is None else 1 + targets)
    order = Order(attack.name, attack, jobs, variants, evidence.best.place if attack.warm else None)
    outcomes = executor.attack([order])
    return evidence.with_gradients(outcomes).with_nearest(outcomes)


def _follow_rivals(executor: Executor, evidence: Evidence) -> Evidence:
    """Two steps toward each rival estimate its distance, and the nearest are minimised."""
    samples, count = _listed(evidence.best.broken), min(_RIVALS, evidence.rivals.shape[1])
    estimates = torch.ones(len(samples), 1)
    if count > 1 and len(samples):
        there, stage = executor.at(evidence.best.distance.nan_to_num(posinf=0)), "ranking of rivals"
        rows, targets = samples.repeat_interleave(count), evidence.rivals[samples, :count].flatten()
        seen = there.measure(stage, repertoire.descent(2), evidence, rows, targets)
        if executor.stopped:
            return evidence
        least = seen.rival_margins.view(len(samples), count, -1).amin(1)[:, :count]
        margins = evidence.clean[samples, :count]
        estimates = (margins / (margins - least).clamp_min(0)).nan_to_num(torch.inf)
    nearest, slots = estimates.topk(min(_FOLLOWED, estimates.shape[1]), largest=False)
    rows, places = (nearest <= _NEAR_ENOUGH * nearest[:, :1]).nonzero(as_tuple=True)
    targets = evidence.rivals[samples[rows], slots[rows, places]].long()
    return _minimise(executor, evidence, _BY_RIVAL, samples[rows], targets)


def _find_any_example(
    executor: Executor, evidence: Evidence, plan: Plan, attack: Attacking
) -> Evidence:
    """Search at growing radii where the gradients led to none."""
    radius, limit = _typical(executor, evidence), float(executor.threat.eps)
    for number in range(_MOST_ROUNDS):
        last = number == _MOST_ROUNDS - 1 and math.isfinite(sum(executor.threat.bounds))
        radius = limit if last else min(limit, 4 * radius)
        found = attack(executor.at(radius), evidence.restarted(evidence.standing), plan)
        evidence = replace(
            _tighten(executor, evidence, found),
            margin=evidence.margin.minimum(found.margin),
            found_slope=evidence.found_slope | found.found_slope,
        )
        if radius == limit:
            break
    return evidence


def _search_below(
    executor: Executor,
    evidence: Evidence,
    among: Tensor,
    share: float,
    plan: Plan,
    attack: Attacking,
) -> tuple[Evidence, Evidence]:
    """At a `share` of each distance so far. Returns that search's own evidence too."""
    distances = evidence.best.distance.nan_to_num(posinf=0)
    radii = distances * share
    if executor.threat.norm.is_count:
        radii = (distances - 1).minimum(radii.ceil()).clamp_min(0)
    found = attack(executor.at(radii), evidence.restarted(among & (radii > 0)), plan)
    return _tighten(executor, evidence, found), found


def _tighten(executor: Executor, evidence: Evidence, found: Evidence) -> Evidence:
    evidence = shrink(executor, evidence.with_nearest(found.best), found.best.broken)
    samples = _listed(found.best.broken)
    return _minimise(executor, evidence, _REFINING, samples, evidence.best.prediction[samples])


def _typical(executor: Executor, evidence: Evidence) -> float:
    """The median of the distances so far, or a guess."""
    best, threat, data = evidence.best, executor.threat, executor.data
    if best.broken.any():
        return float(best.distance[best.broken].median())
    features = math.prod(data.shape[1:])
    if math.isinf(whole := threat.whole_box(features)):
        x = data.inputs(spread(torch.arange(len(data)), _TRIED))
        whole = (float(x.abs().max()) or 1.0) * threat.norm.diagonal(features)
    return math.ceil(_FIRST_GUESS * whole) if threat.norm.is_count else _FIRST_GUESS * whole


def _listed(marked: Tensor) -> Tensor:
    return marked.nonzero()[:, 0]
