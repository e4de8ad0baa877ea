"""Points drawn at random, which cover a ball of few dimensions better than any gradient."""

from dataclasses import dataclass

from torch import Tensor

from jostle.engine import Asking, Method, Probe, Task
from jostle.parts import Corner, Uniform
from jostle.threat import Norm


@dataclass(frozen=True)
class RandomPoints(Method[None]):
    """Each feature is, by even odds, that of a point inside the ball or of one on its surface.

    The least margin often lies on a face or an edge, which uniform points never reach. Where the
    radius counts features, all points are on the surface.
    """

    points: int

    def _supports(self, norm: Norm) -> bool:
        return True

    def _length(self) -> int:
        return self.points

    def _begin(self, task: Task) -> None:
        return None

    def _step(self, task: Task, state: None, step: Tensor, probe: Probe) -> Asking[None]:
        region, streams = task.region, task.streams.fork(step)
        point = Corner()._point(region, streams.fork(2))
        if not region.norm.is_count:
            from_inside = streams.fork(3).uniform(region.width) < 0.5
            point = region.project(Uniform()._point(region, streams).where(from_inside, point))
        yield from probe.logits(point)


@dataclass(frozen=True)
class Corners(RandomPoints):
    """Random corners of the L∞ ball, or points on the surface of another ball."""

    def _step(self, task: Task, state: None, step: Tensor, probe: Probe) -> Asking[None]:
        yield from probe.logits(Corner()._point(task.region, task.streams.fork(step)))
