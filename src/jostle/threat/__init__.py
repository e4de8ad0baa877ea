"""What the attacker may do, and what counts as success."""

from jostle.threat.goals import MISCLASSIFICATION, Goal
from jostle.threat.norms import L0, L1, L2, LINF, Norm, parse_norm
from jostle.threat.region import Region
from jostle.threat.spec import Threat

__all__ = [
    "L0",
    "L1",
    "L2",
    "LINF",
    "MISCLASSIFICATION",
    "Goal",
    "Norm",
    "Region",
    "Threat",
    "parse_norm",
]
