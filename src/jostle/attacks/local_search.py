"""Random search that changes a few features at a time, for tables and other small inputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.common import shortfall
from jostle.engine import Asking, Method, Probe, Task
from jostle.parts import Corner
from jostle.threat import Norm

_SHORTEST, _LONGEST = -3.0, 3.0  # moves, in octaves of the radius


@dataclass(frozen=True)
class _Climb:
    point: Tensor
    shortfall: Tensor


@dataclass(frozen=True)
class LocalSearch(Method[_Climb]):
    """Moves random features by a random length, and keeps the point unless its margin rises.

    Long moves end on the ball's surface, and short ones find narrow cells. A move that changes
    nothing is kept too, which carries the search across the flat stretches of trees.
    """

    queries: int

    def _supports(self, norm: Norm) -> bool:
        return True

    def _length(self) -> int:
        return self.queries

    def _begin(self, task: Task) -> _Climb:
        start = task.start_or(Corner()._point(task.region, task.streams))
        return _Climb(start, torch.full_like(start[:, :1], torch.inf))

    def _step(self, task: Task, state: _Climb, step: Tensor, probe: Probe) -> Asking[_Climb]:
        region, free = task.region, task.region.low < task.region.high
        draws = task.streams.fork(step + 1).uniform(2 * region.width + 2).to(state.point)
        lottery, direction, length, many = draws.split([region.width, region.width, 1, 1], 1)
        lottery = lottery.where(free, 1)
        # From one feature to all of them, evenly on a logarithmic scale.
        chosen = lottery <= (free.sum(1, keepdim=True) ** -many).maximum(lottery.amin(1, True))
        length = (_SHORTEST + (_LONGEST - _SHORTEST) * length).exp2() * (step > 0)[:, None]
        trial = region.project(state.point + chosen * (2 * direction - 1) * length * region.stride)
        trial = region.snap(trial) if region.grid.lossy else trial
        value = shortfall((yield from probe.logits(trial)), task)[:, None].to(trial)
        kept = value <= state.shortfall
        return _Climb(trial.where(kept, state.point), value.where(kept, state.shortfall))
