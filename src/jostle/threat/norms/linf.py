"""L∞: each feature may move by up to the radius."""

import torch
from torch import Tensor

from jostle.streams import Streams
from jostle.threat.norms.base import Norm


class LinfNorm(Norm):
    name = "Linf"
    is_box = True

    def size(self, rows: Tensor) -> Tensor:
        return rows.abs().amax(-1, keepdim=True)

    def shorten(self, length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        return torch.minimum(length, room).clamp_max(radius)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def on_sphere(self, streams: Streams, width: int) -> Tensor:
        return streams.signs(width)

    def in_ball(self, streams: Streams, width: int) -> Tensor:
        return 2 * streams.uniform(width) - 1


LINF = LinfNorm()
