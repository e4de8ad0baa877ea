"""L1: the changes of all features add up to at most the radius."""

import torch
from torch import Tensor

from jostle.streams import Streams
from jostle.threat.norms.base import Norm

_BISECTIONS = 26


class L1Norm(Norm):
    name = "L1"

    def size(self, rows: Tensor) -> Tensor:
        return rows.abs().sum(-1, keepdim=True)

    def shorten(self, length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        """clamp(length − λ, 0, room) with the least λ ≥ 0 that fits in the ball."""

        def moved(threshold: Tensor) -> Tensor:
            return torch.minimum((length - threshold).relu_(), room)

        low, high = torch.zeros_like(radius), length.amax(1, keepdim=True)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            fits = moved(middle).sum(1, keepdim=True) <= radius
            low, high = torch.where(fits, low, middle), torch.where(fits, middle, high)
        # λ cannot resolve the last bits of the radius, so mix the two sides of its bracket.
        under, over = moved(high), moved(low)
        spare = radius - under.sum(1, keepdim=True)
        between = (over - under).sum(1, keepdim=True).clamp_min(torch.finfo(length.dtype).tiny)
        return under.lerp_(over, (spare / between).clamp(0, 1))

    def on_sphere(self, streams: Streams, width: int) -> Tensor:
        return self.unit(streams.fork(0).signs(width) * streams.uniform(width).log())  # Laplace


L1 = L1Norm()
