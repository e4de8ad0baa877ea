"""Intervals, bounds and tests on counts."""

import math
from bisect import bisect
from statistics import NormalDist

CONFIDENCE = 0.95
RISK = 1 - CONFIDENCE


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    center = (successes + z * z / 2) / (count + z * z)
    half = z * math.sqrt(successes * (count - successes) / count + z * z / 4) / (count + z * z)
    return (center - half if successes else 0.0), (center + half if successes < count else 1.0)


def most_unseen(population: int, drawn: int, risk: float = RISK) -> int:
    """The most marked items that `population` plausibly holds, if `drawn` at random had none."""
    counts = range(1, population - drawn + 1)
    return bisect(
        counts, False, key=lambda marked: _chance_to_miss(population, marked, drawn) <= risk
    )


def sample_size(population: int, tolerated: int, risk: float = RISK) -> int:
    """The fewest items to draw for `most_unseen` to be `tolerated` or less."""
    sizes = range(1, population + 1)
    return 1 + bisect(sizes, False, key=lambda n: most_unseen(population, n, risk) <= tolerated)


def _chance_to_miss(population: int, marked: int, drawn: int) -> float:
    """The chance that no marked item is drawn, by the hypergeometric distribution."""
    ways = [
        math.lgamma(n + 1) - math.lgamma(n - drawn + 1) for n in (population - marked, population)
    ]
    return math.exp(ways[0] - ways[1])


def mcnemar_p_value(only_first: int, only_second: int) -> float:
    """The exact two-sided test on the samples where two runs disagree."""
    n = only_first + only_second
    log_all = math.lgamma(n + 1) - n * math.log(2)
    tail = sum(
        math.exp(log_all - math.lgamma(k + 1) - math.lgamma(n - k + 1))
        for k in range(min(only_first, only_second) + 1)
    )
    return min(1.0, 2 * tail)
