"""Intervals, bounds and tests on counts."""

import math
from statistics import NormalDist

CONFIDENCE = 0.95


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    center = (successes + z * z / 2) / (count + z * z)
    half = z * math.sqrt(successes * (count - successes) / count + z * z / 4) / (count + z * z)
    return (center - half if successes else 0.0), (center + half if successes < count else 1.0)


def most_unseen(population: int, drawn: int) -> int:
    """The most marked items that `population` plausibly holds, if `drawn` at random had none."""
    marked, chance_to_miss = 0, 1.0
    while marked < population - drawn:
        chance_to_miss *= (population - drawn - marked) / (population - marked)
        if chance_to_miss <= 1 - CONFIDENCE:
            break
        marked += 1
    return marked


def mcnemar_p_value(only_first: int, only_second: int) -> float:
    """The exact two-sided test on the samples where two runs disagree."""
    n = only_first + only_second
    log_all = math.lgamma(n + 1) - n * math.log(2)
    tail = sum(
        math.exp(log_all - math.lgamma(k + 1) - math.lgamma(n - k + 1))
        for k in range(min(only_first, only_second) + 1)
    )
    return min(1.0, 2 * tail)
