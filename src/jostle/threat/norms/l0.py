"""L0: so many pixels or features may take any value in the box."""

from typing import Self

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.streams import Streams
from jostle.threat.norms.base import Norm

_SPREAD = 8.0
_MOST_CHANNELS = 4


class L0Norm(Norm):
    """A pixel has all its channels. In inputs with fewer than three axes, each value counts."""

    name = "L0"
    is_count = True

    def __init__(self, channels: int = 1) -> None:
        self.channels = channels

    def for_inputs(self, shape: tuple[int, ...]) -> Self:
        require_channels_first(shape)
        return type(self)(shape[0] if len(shape) >= 3 else 1)

    def size(self, rows: Tensor) -> Tensor:
        return (self.by_pixel(rows.abs()) != 0).sum(-1, keepdim=True).to(rows.dtype)

    def shorten(self, length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        """Keeps the pixels whose move comes closest to the wanted one."""
        kept = torch.minimum(length, room)
        chosen = self.choose(self.by_pixel(kept * (2 * length - kept)), radius)
        return kept * self.by_value(chosen)

    def on_sphere(self, streams: Streams, width: int) -> Tensor:
        """Far enough for the projection to take random features to the ends of their ranges."""
        return streams.fork(0).signs(width) * _SPREAD * streams.uniform(width)

    def in_ball(self, streams: Streams, width: int) -> Tensor:
        return 2 * streams.uniform(width) - 1

    def choose(self, gains: Tensor, radius: Tensor) -> Tensor:
        """Marks the pixels with the highest sum of `gains` that may change together."""
        most = min(int(radius.max()), gains.shape[1]) if radius.is_cpu else gains.shape[1]
        order = gains.topk(most).indices
        within = torch.arange(1, most + 1, device=gains.device) <= radius
        return torch.zeros_like(gains, dtype=torch.bool).scatter_(1, order, within)

    def by_pixel(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.channels, -1)).sum(-2)

    def by_value(self, pixels: Tensor) -> Tensor:
        return pixels.repeat(1, self.channels)


def require_channels_first(shape: tuple[int, ...]) -> None:
    """With the channels last, a whole column of the image would count as one pixel."""
    if len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > _MOST_CHANNELS:
        raise InputError(
            f"Inputs of shape {shape} seem to have their channels last, but pixels are counted "
            "with the channels first. Pass x.permute(0, 3, 1, 2), and permute back in the model."
        )


L0 = L0Norm()
