"""What the attacker may do: the ball, the box, and the projections onto them."""

from jostle.threat.norms import Norm
from jostle.threat.region import Region
from jostle.threat.spec import Threat

__all__ = ["Norm", "Region", "Threat"]
