"""What the attacker may do: the ball, the box, and the projections onto them."""

from jostle.threat.norms import L1, L2, LINF, Norm, parse_norm
from jostle.threat.region import Region
from jostle.threat.spec import Threat

__all__ = ["L1", "L2", "LINF", "Norm", "Region", "Threat", "parse_norm"]
