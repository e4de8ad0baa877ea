"""A decision-based attack, which reads nothing from the model but its label."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from jostle.attacks.square_windows import Canvas
from jostle.engine import Asking, Method, Probe, Task
from jostle.streams import Streams
from jostle.threat import Norm, Region

_LAST_NOISE = 0.1  # of the normal's size. It falls geometrically from 1
_OVERSHOOT = 3.0  # radii, so that the projected point lies on the ball's surface
_RISE = 0.4  # of the reach after a miss, against its fall after a hit: 2 in 7 queries are hits
_MEMORY = 20  # queries, over which the rate of hits is taken
_FIRST_BLOCKS, _QUERIES_A_BLOCK = 64, 4
_STRETCHES = 2**18


@dataclass(frozen=True)
class _Walk:
    """The boundary's `normal`, and columns: the reach of the next query, its limit, and the rate
    of hits. A reach is the logarithm of a distance in radii, and a hit is an adversarial answer."""

    normal: Tensor
    reach: Tensor
    limit: Tensor
    hit_rate: Tensor


@dataclass(frozen=True)
class BoundaryWalk(Method[_Walk]):
    """Learns the boundary's normal in a larger ball, and shrinks that ball as the normal improves.

    Each query goes to the ball's surface along the normal plus noise. A hit adds some of the noise
    to the normal and shrinks the ball, and a miss does the opposite. This is the estimate of
    HopSkipJump (Chen, Jordan and Wainwright, 2020), kept from step to step and with a staircase in
    place of its bisections. The early noise is large, which draws the walk to a near class.

    Attributes:
        features: How many may change.
    """

    queries: int
    features: int

    def _supports(self, norm: Norm) -> bool:
        return True

    def _length(self) -> int:
        return self.queries

    def _begin(self, task: Task) -> _Walk:
        normal = torch.zeros_like(task.region.center)
        zero = normal[:, :1]
        # Noise must be about √features times as long as the best move to do as much.
        # A patch cannot grow, so there the walk is a random search.
        limit = zero + math.log(3 * self.features**0.5) * task.region.norm.has_radius
        return _Walk(normal, limit.clamp_max(math.log(2)), limit, zero)

    def _step(self, task: Task, state: _Walk, step: Tensor, probe: Probe) -> Asking[_Walk]:
        progress = step[:, None].to(state.reach) / self.queries
        blocks = _FIRST_BLOCKS * (self._last_blocks / _FIRST_BLOCKS) ** progress
        blocks, size = blocks.clamp_max(self.features), _LAST_NOISE**progress
        noise = size * self._noise(task.region, task.streams.fork(step), blocks)
        point = self._on_surface(
            task.region.enlarged(state.reach[:, 0].expm1()), state.normal + noise
        )
        inside = state.reach == 0
        if (whole := task.region.grid.whole) is not None:
            # The model may take nothing but whole numbers. Each rounds at a threshold of its own,
            # or all would step at once as the ball shrinks.
            shifts = (task.streams.uniform(task.region.width) - 0.5) * whole
            point = point.where(inside, task.region.grid.nearest(point + shifts))
        logits = yield from probe.logits(point, inside[:, 0])
        hit = (logits.argmax(1) != task.labels)[:, None]

        surprise, pace = hit.to(noise) - state.hit_rate, blocks.rsqrt()
        normal = state.normal.addcmul(noise, 2 * pace * surprise)
        limit = state.limit.minimum(state.reach + math.log(2)).where(hit, state.limit)
        reach = state.reach + size * pace * torch.where(hit, -1, _RISE)
        return _Walk(
            normal / (normal.norm(dim=1, keepdim=True) / self.features**0.5).clamp_min(1),
            reach.minimum(limit).relu(),
            limit,
            state.hit_rate + surprise / _MEMORY,
        )

    @property
    def _last_blocks(self) -> float:
        return max(_FIRST_BLOCKS, self.queries / _QUERIES_A_BLOCK)

    def _on_surface(self, region: Region, direction: Tensor) -> Tensor:
        """The point of the region that lies furthest in about that direction."""
        shared = not (region.norm.is_box or region.norm.is_count)  # the features share the radius
        move = region.stride * (_OVERSHOOT / self.features ** (shared / 2))
        return region.project(region.center.addcmul(direction, move))

    def _noise(self, region: Region, streams: Streams, blocks: Tensor) -> Tensor:
        """Gaussian, and constant within each of about so many `blocks` of neighbouring features.

        Few queries cannot learn many features, so the walk learns a coarse normal first.
        """
        draws, canvas = streams.uniform(3), Canvas.of(region.shape)
        stretches = _stretches_of_noise(region.width, region.center.dtype, region.center.device)
        noise = stretches.index_select(0, (draws[:, 0] * len(stretches)).long())
        if self.features > _FIRST_BLOCKS:
            side = (self.features / blocks) ** (1 if canvas.is_strip else 0.5)
            noise = noise.view(-1, canvas.channels, canvas.height, canvas.width)
            for axis in (2, 3):
                places = torch.arange(noise.shape[axis], device=side.device)
                block = (places / side + draws[:, axis - 1, None]).long().clamp_max(len(places) - 1)
                noise = noise.gather(axis, block[:, None].unsqueeze(5 - axis).expand_as(noise))
        noise = noise.flatten(1)
        return noise * (region.low < region.high) if region.masked else noise


@lru_cache(maxsize=4)
def _stretches_of_noise(width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Overlapping rows of one long draw. To draw afresh would take longer than a small model."""
    noise = Streams.of(0, torch.zeros(1)).normal(width + _STRETCHES)[0]
    return noise.to(device, dtype).unfold(0, width, 1)
