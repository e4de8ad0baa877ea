"""What APGD, FAB and Square share."""

from torch import Tensor

from jostle.engine import Task
from jostle.parts.logits import lead, pick, widen
from jostle.streams import Streams
from jostle.threat import LINF, Region


def random_direction(region: Region, streams: Streams) -> Tensor:
    """Rows of norm 1: scaled uniform noise under L∞, and scaled Gaussian noise otherwise."""
    if region.norm is LINF:
        noise = 2 * streams.uniform(region.width) - 1
    else:
        noise = streams.normal(region.width)
    return region.norm.unit(noise.to(region.center.dtype))


def shortfall(logits: Tensor, task: Task) -> Tensor:
    """How far the logits are from the boundary that the task aims at. Below zero is across."""
    logits = widen(logits)
    if task.targets is None:
        return lead(logits, task.labels)
    if task.must_reach_target:
        return -lead(logits, task.targets)
    return pick(logits, task.labels) - pick(logits, task.targets)
