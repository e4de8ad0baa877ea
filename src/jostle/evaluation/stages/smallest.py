"""The stages that find each sample's smallest perturbation."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.annealed import Annealed
from jostle.attacks.minimal import Minimal
from jostle.evaluation import notices, repertoire
from jostle.evaluation.ledger import FIRMNESS, spread
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.search import Search
from jostle.evaluation.stages import own_attacks
from jostle.evaluation.stages.radii import shrink
from jostle.parts import Corner, ScaleFreeRGD, Zero
from jostle.parts.losses import RivalMargin

Stages = Callable[[Search], None]

_THINNER = 0.1  # of a firm margin, which would add to every distance
_FIRST_GUESS = 0.02  # of the box
_TRIED = 8  # samples
_RIVALS, _FOLLOWED, _NEAR_ENOUGH = 9, 3, 1.3
_FEW_FEATURES = 256
_JUST_BELOW, _WELL_BELOW, _FAR_BELOW = 0.98, 0.85, 0.5  # of the distance so far
_MOST_ROUNDS = 6
_WORTH_JUST_BELOW = 1e-3  # a slightly smaller distance is worth less than a verdict


def _minimal(steps: int, softness: float, step: float, random: bool = False) -> NamedAttack:
    start = Corner() if random else Zero()
    attack = Annealed(
        loss=RivalMargin(), update=ScaleFreeRGD(step), start=start, steps=steps, softness=softness
    )
    method = Minimal(attack)
    return NamedAttack(f"{steps}-step minimisation", method, 2 * method._length() + 1)


_FIRST, _BY_RIVAL = _minimal(8, 0.5, 2.0), _minimal(14, 0.5, 2.0)
_RESTARTS = (_minimal(32, 1.0, 4.0, random=True), _minimal(32, 0.3, 2.0, random=True))
_REFINING = replace(_minimal(32, 0.0, 0.5), name="refining", warm=True)
_RANKING = replace(repertoire.targeted(2, 0.5), name="ranking of rivals")


def at_a_typical_radius(search: Search) -> Search:
    """Where no radius is given, smoothing is fitted to the distances of a few samples."""
    tried = spread(search.ledger.survivors(), _TRIED)
    if len(tried):
        _minimise(search, replace(_FIRST, name="first estimate"), tried)
    return search.at(_typical(search), search.record.correct.clone())


def minimise(search: Search, first_stages: Stages, all_stages: Stages) -> None:
    """The two kinds of stages attack at a fixed radius: as a check, and in full."""
    if not search.request.smallest:
        return
    record, unlimited = search.record, search.threat.unlimited
    search.ledger.firm.mul_(min(1.0, max(_THINNER, search.traits.resolution / FIRMNESS)))
    own_attacks.call_functions_on_all(search)
    _minimise(search, _FIRST, _listed(record.correct if unlimited else record.best.broken))
    if unlimited:
        _find_any_example(search, all_stages)
    _follow_rivals(search)
    quick, samples = search.request.effort == "quick", _listed(record.best.broken)
    for number, attack in enumerate([*(() if quick else _RESTARTS), _REFINING]):
        _minimise(search, replace(attack, repeat=number), samples, record.best.prediction[samples])
    for share in _shares_to_search(search, first_stages):
        _search_below(search, share, all_stages)
    record.settled = True


def _minimise(
    search: Search, attack: NamedAttack, samples: Tensor, targets: Tensor | None = None
) -> None:
    if not len(samples):
        return
    ledger, best = search.ledger, search.record.best
    margins, so_far = search.clean.rival_margins[samples], best.distance[samples]
    if targets is not None:
        margins = margins.where(search.clean.rivals[samples] == targets[:, None], margins[:, -1:])
    jobs = replace(
        search.jobs(attack, samples, targets),
        keep="nearest",
        store_below=so_far,
        radius=so_far.nan_to_num(posinf=_typical(search)),
        clean_margin=margins.amin(1),
    )
    starts = partial(search.points_at, best.place) if attack.warm else None
    work = partial(replace(search.runner, starts=starts).attack, attack.method, jobs)
    variants = so_far.view(torch.int64) + (0 if targets is None else 1 + targets)
    outcomes = search.run_attack(attack, search.gradients.stack(), samples, variants, work)
    ledger.flat[outcomes.sample[outcomes.flat]] = True
    search.keep_nearest(outcomes)
    search.finish(attack.name)


def _follow_rivals(search: Search) -> None:
    """Two steps toward each rival estimate its distance, and the nearest are minimised."""
    best, clean = search.record.best, search.clean
    samples, count = _listed(best.broken), min(_RIVALS, clean.rivals.shape[1])
    if not len(samples):
        return
    estimates = torch.ones(len(samples), 1)
    if count > 1:
        there = search.at(best.distance.nan_to_num(posinf=0), best.broken.clone())
        rows, targets = samples.repeat_interleave(count), clean.rivals[samples, :count].flatten()
        seen = there.try_out(_RANKING, rows, there.runner, None, targets).rival_margins
        least = seen.view(len(samples), count, -1).amin(1)[:, :count]
        margins = clean.rival_margins[samples, :count]
        estimates = (margins / (margins - least).clamp_min(0)).nan_to_num(torch.inf)
    nearest, slots = estimates.topk(min(_FOLLOWED, count), largest=False)
    rows, places = (nearest <= _NEAR_ENOUGH * nearest[:, :1]).nonzero(as_tuple=True)
    targets = clean.rivals[samples[rows], slots[rows, places]].long()
    _minimise(search, _BY_RIVAL, samples[rows], targets)


def _find_any_example(search: Search, attack: Stages) -> None:
    """Search at growing radii where the gradients led to none."""
    record, radius, limit = search.record, _typical(search), float(search.threat.eps)
    for number in range(_MOST_ROUNDS):
        if not (left := record.standing).any():
            return
        last = number == _MOST_ROUNDS - 1 and math.isfinite(sum(search.threat.bounds))
        radius = limit if last else min(limit, 4 * radius)
        attack(wider := search.at(radius, left.clone()))
        search.ledger.flat[left] = wider.ledger.flat[left]
        search.ledger.margin[:] = search.ledger.margin.minimum(wider.ledger.margin)
        _tighten(search, left & record.best.broken)
        if radius == limit:
            return


def _shares_to_search(search: Search, check: Stages) -> tuple[float, ...]:
    """Of each distance so far. There are none where a trial finds the minimisation sound."""
    request, broken = search.request, search.record.best.broken
    if request.effort == "quick":
        return ()
    tried = torch.zeros_like(broken).index_fill(0, spread(_listed(broken), _TRIED), True)
    fell, doubted = _attack_below(search, tried, _WELL_BELOW, check)
    if doubted or fell.sum() > 1 or search.matters(int((search.ledger.flat & broken).sum())):
        search.warn(notices.minimisation_fell_short(), now=True)
        return _FAR_BELOW, _WELL_BELOW, _JUST_BELOW
    # Whole numbers bring local optima, and passes are cheap where there are few features.
    cheap = math.prod(search.data.shape[1:]) <= _FEW_FEATURES
    wanted = request.effort == "thorough" or bool(request.attacks)
    return (_JUST_BELOW,) if search.threat.is_discrete or cheap or wanted else ()


def _search_below(search: Search, share: float, attack: Stages) -> None:
    among = search.record.best.broken.clone()
    for _ in range(_MOST_ROUNDS):
        among, _ = _attack_below(search, among, share, attack)
    if share == _JUST_BELOW and search.matters(int(among.sum())):
        search.warn(notices.still_shrinking(int(among.sum())))


def _attack_below(
    search: Search, among: Tensor, share: float, attack: Stages
) -> tuple[Tensor, bool]:
    """Marks the samples that fell, and says whether the gradients were doubted."""
    distances = search.record.best.distance.nan_to_num(posinf=0)
    radii = distances * share
    if search.threat.norm.is_count:
        radii = (distances - 1).minimum(radii.ceil()).clamp_min(0)
    if not (among := among & (radii > 0)).any():
        return among, False
    smaller = search.at(radii, among.clone())
    if share == _JUST_BELOW and search.request.effort != "thorough":
        smaller.scheduler.worth = _WORTH_JUST_BELOW
    attack(smaller)
    _tighten(search, fell := among & ~smaller.ledger.open)
    return fell, bool(smaller.ledger.unranked.any())


def _tighten(search: Search, among: Tensor) -> None:
    if len(samples := _listed(among)):
        shrink(search, samples)
        _minimise(search, _REFINING, samples, search.record.best.prediction[samples])


def _typical(search: Search) -> float:
    """The median of the distances so far, or a guess."""
    best, threat = search.record.best, search.threat
    if best.broken.any():
        return float(best.distance[best.broken].median())
    features = math.prod(search.data.shape[1:])
    if math.isinf(whole := threat.whole_box(features)):
        x = search.data.inputs(spread(torch.arange(len(search.data)), _TRIED))
        whole = (float(x.abs().max()) or 1.0) * threat.norm.diagonal(features)
    return math.ceil(_FIRST_GUESS * whole) if threat.norm.is_count else _FIRST_GUESS * whole


def _listed(marked: Tensor) -> Tensor:
    return marked.nonzero()[:, 0]
