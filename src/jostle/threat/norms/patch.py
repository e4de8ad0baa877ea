"""A patch: the pixels of one rectangle, anywhere in the image, may take any value in the box."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from jostle.errors import InputError
from jostle.threat.norms.l0 import L0Norm, require_channels_first


class PatchNorm(L0Norm):
    """The size of a change is its number of pixels, or infinite if no patch covers them all."""

    name = "patch"
    has_radius = False

    def __init__(self, sides: tuple[int, int], shape: tuple[int, ...] = ()) -> None:
        super().__init__(torch.Size(shape[:-2]).numel())
        self.sides, self.image = sides, shape[-2:]

    def for_inputs(self, shape: tuple[int, ...]) -> Self:
        require_channels_first(shape)
        if len(shape) < 2 or self.sides[0] > shape[-2] or self.sides[1] > shape[-1]:
            raise InputError(
                f"A patch of {self.sides[0]} × {self.sides[1]} does not fit inputs of shape "
                f"{shape}, whose last two axes must be its height and width. For a table, use "
                "norm='L0'."
            )
        return type(self)(self.sides, shape)

    def settings(self) -> dict[str, object]:
        return super().settings() | {"patch": list(self.sides)}

    def size(self, rows: Tensor) -> Tensor:
        changed = self.by_pixel(rows.abs()) != 0
        covered = (self.choose(changed.float(), rows) >= changed).all(1, keepdim=True)
        return super().size(rows).where(covered, torch.inf)

    def diagonal(self, features: int) -> float:
        return torch.inf  # no patch is refused for its size

    def choose(self, gains: Tensor, radius: Tensor) -> Tensor:
        return self.window(self.by_place(gains).argmax(1))

    def by_place(self, pixels: Tensor) -> Tensor:
        """The mean under the patch at each of its places, row by row."""
        height, width = self.sides
        strips = avg_pool2d(pixels.view(-1, 1, *self.image), (height, 1), stride=1)
        return avg_pool2d(strips, (1, width), stride=1).flatten(1)

    def window(self, places: Tensor) -> Tensor:
        """Marks the pixels under the patch."""
        across = self.image[1] - self.sides[1] + 1
        corner = (places[:, None] // across, places[:, None] % across)
        rows, columns = (
            (cells := torch.arange(length, device=places.device) - first).ge(0) & (cells < side)
            for length, first, side in zip(self.image, corner, self.sides, strict=True)
        )
        return (rows[:, :, None] & columns[:, None, :]).flatten(1)
