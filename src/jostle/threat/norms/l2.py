"""L2: the Euclidean ball."""

import torch
from torch import Tensor

from jostle.threat.norms.base import Norm

_PASSES = 5


class L2Norm(Norm):
    name = "L2"

    def size(self, rows: Tensor) -> Tensor:
        # sum() adds pairwise, which vector_norm() does not: it matters on large images.
        return rows.square().sum(-1, keepdim=True).sqrt()

    def shorten(self, length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        """min(s·length, room) with the largest s ≤ 1 that fits in the ball.

        Each pass hands the radius that clipped features cannot use to the others. s only grows and
        never overshoots, so stopping after a few passes is safe.
        """
        tiny = torch.finfo(length.dtype).tiny
        wanted, available = length.square().mul_(room.sign()), room.clamp_max(radius).square_()
        budget = radius.square()
        scale = (budget / wanted.sum(1, keepdim=True).clamp_min(tiny)).clamp_max(1)
        for _ in range(_PASSES):
            scaled = wanted * scale
            spare = budget - torch.minimum(scaled, available).sum(1, keepdim=True)
            free = (available - scaled).sign_().relu_().mul_(wanted).sum(1, keepdim=True)
            scale = (scale + spare / free.clamp_min(tiny)).clamp(0, 1)
        return torch.minimum(length * scale.sqrt(), room)

    def remainder(self, radius: Tensor, used: Tensor) -> Tensor:
        return ((radius - used) * (radius + used)).relu().sqrt()

    def rescaling(self, move: Tensor, radius: Tensor) -> Tensor:
        return (radius / self.size(move).clamp_min(torch.finfo(move.dtype).tiny)).clamp_max(1)


L2 = L2Norm()
