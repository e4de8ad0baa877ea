"""Every number that decides where passes go. `docs/search.md` explains the rule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Scores and gains are in units of a sample's drop, which is the most that a margin has fallen.

    Attributes:
        reach: A stage runs where the score is less than this many times its gain.
        power: A stage's gain is the power mean of its jobs' gains, so the largest weigh most.
        patience: The passes after which a presumed gain counts half.
        patience_per_sample: At least this for each sample. A large set has so many targets
            next to 0 that the first few say little about a gain.
        growth: Each round of a stage has up to this many times the jobs of all before it.
        width: A round of fewer jobs is joined by those of the next stages, to fill its model calls.
        overtaking: Those stages may have up to this many times its steps.
        threshold: No round starts for targets beyond this share of the reach. They wait for one.
        widening: The factor on `reach` for each check that has refuted the ranking.
        deepening: Likewise on `patience`.
        tolerance: The share of all samples that a passed check may leave in doubt.
        check_share: A check may take this share of the passes so far, to leave less in doubt.
        spare_passes: A check that costs no more than this on all survivors always runs on all.
    """

    reach: float = 3.5
    power: float = 8.0
    patience: float = 400.0
    patience_per_sample: float = 0.25
    growth: int = 3
    width: int = 64
    overtaking: float = 3.5
    threshold: float = 0.7
    widening: float = 1.5
    deepening: float = 4.0
    tolerance: float = 0.01
    check_share: float = 0.1
    spare_passes: float = 5000.0
