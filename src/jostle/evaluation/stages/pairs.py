"""One stage of the ladder: attack the (sample, rival) pairs that are within its threshold."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.evaluation.ledger import Ledger
from jostle.evaluation.repertoire import NamedAttack
from jostle.evaluation.search import Search

RIVALS = 9
NEAR_SHARE = 0.1
"""These survivors face all tracked rivals, since a score says little before its pair is tried."""


@dataclass(frozen=True)
class Threshold:
    """Which pairs a stage takes.

    Attributes:
        limit: Those that score under this.
        share: Whatever their scores, the nearest share of the survivors, since flat gradients
            inflate scores but keep their order.
        count: At least this many of the nearest.
        past_broken: Those under this multiple of the score of any pair that breaks.
        past_gain: Those under this multiple of what the stage is seen to gain.
        parts: The part of all that for each variant of the attack.
    """

    limit: float
    share: float = 0.0
    count: int = 0
    past_broken: float = 2.0
    past_gain: float = 0.0
    parts: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class Lessons:
    """What a stage showed about the model. The figures are scores that nine jobs in ten keep to."""

    broke: bool
    cut_short: bool
    """By the budget."""
    gain: float
    """How far a job ended from its pair's earlier best."""
    scatter: float
    """How far it ended above its pair's best by the end of the stage."""


def attack_pairs(
    search: Search, attack: NamedAttack, threshold: Threshold, nearest_first: bool = False
) -> Lessons:
    """Attack each pair within reach once with each variant of `attack`.

    With `nearest_first`, each sample's nearest rival goes ahead, since it often settles the sample.
    """
    ledger, parts = search.ledger, torch.tensor(threshold.parts, dtype=search.ledger.least.dtype)
    limits = _first_limits(ledger, threshold)
    tried = torch.zeros(*ledger.least.shape, len(parts), dtype=torch.bool)
    ends = torch.zeros(tried.shape, dtype=parts.dtype)
    survivors, gains, cut_short = int(ledger.open.sum()), parts.new_zeros(0), False
    while True:
        scores, drops = ledger.scores(), ledger.drops()
        ranks = scores.argsort(dim=1, stable=True).argsort(1)
        due = (scores[..., None] <= limits) & _eligible(ledger, ranks)[..., None] & ~tried
        if nearest_first and not tried.any():
            due &= (ranks == 0)[..., None]
        order = scores[..., None].expand_as(due)[due].argsort(stable=True)
        cut_short |= len(order) > search.affordable(attack)
        samples, slots, variants = due.nonzero()[order[: search.affordable(attack)]].T
        if not len(samples):
            break
        before = ledger.least[samples, slots]
        outcomes = search.attack(
            attack, search.jobs(samples, ledger.rivals[samples, slots], variants)
        )
        after = outcomes.rival_margins.gather(1, slots[:, None])[:, 0].to(before)
        tried[samples, slots, variants], ends[samples, slots, variants] = True, after
        gains = torch.cat([gains, (after - before).abs() / drops[samples]])
        farthest = _farthest_broken(samples, scores[samples, slots], outcomes.broken)
        wider = max(threshold.past_broken * farthest, threshold.past_gain * _nine_in_ten(gains))
        if len(parts) > 1 and wider <= limits[0]:  # long jobs: stragglers wait for the next stage
            break
        limits = limits.maximum(wider * parts)
    shortfalls = (ends - ledger.least[..., None]) / ledger.drops()[:, None, None]
    scatter = _nine_in_ten(shortfalls[tried & ledger.open[:, None, None]])
    return Lessons(int(ledger.open.sum()) < survivors, cut_short, _nine_in_ten(gains), scatter)


def _first_limits(ledger: Ledger, threshold: Threshold) -> Tensor:
    nearest = ledger.scores().amin(1)[ledger.open].sort().values
    floor = max(threshold.count, threshold.share * len(nearest))
    by_rank = torch.cat([nearest.new_zeros(1), nearest])
    ranks = [min(len(nearest), math.ceil(part * floor)) for part in threshold.parts]
    return by_rank[ranks].maximum(threshold.limit * nearest.new_tensor(threshold.parts))


def _eligible(ledger: Ledger, ranks: Tensor) -> Tensor:
    eligible = ranks < RIVALS
    if ranks.shape[1] > RIVALS:
        eligible[ledger.nearest(math.ceil(NEAR_SHARE * int(ledger.open.sum())))] = True
    return eligible & ledger.open[:, None]


def _farthest_broken(samples: Tensor, scores: Tensor, broken: Tensor) -> float:
    """The highest score that had to be reached. Each sample counts with its nearest success."""
    needed = scores.new_zeros(int(samples.max()) + 1)
    needed.scatter_reduce_(0, samples[broken], scores[broken], "amin", include_self=False)
    return float(needed.max())


def _nine_in_ten(values: Tensor) -> float:
    ordered = values.nan_to_num(0, 0, 0).sort().values
    return float(ordered[round(0.9 * (len(ordered) - 1))]) if len(ordered) else 0.0
