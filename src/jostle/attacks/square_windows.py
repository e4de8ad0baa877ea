"""Square's geometry: the input as a canvas, and the windows and patterns laid on it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from jostle.streams import Streams
from jostle.threat import L2, LINF, Norm, Region

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
"""After these proposals, the windows' area halves."""

_TILES = 5  # along one side of the start, and so the least side of an image


@dataclass(frozen=True)
class Canvas:
    """An image with square windows, or a strip of height 1 whose windows are intervals."""

    channels: int
    height: int
    width: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Self:
        """The last two axes are the image if both are long enough. The rest are channels."""
        if len(shape) >= 2 and min(shape[-2:]) >= _TILES:
            return cls(math.prod(shape[:-2]), *shape[-2:])
        length = math.prod(shape[-2:]) if len(shape) > 2 else shape[-1]
        return cls(math.prod(shape) // length, 1, length)

    @property
    def is_strip(self) -> bool:
        return self.height == 1

    def window(self, share: float, norm: Norm) -> tuple[int, int]:
        """The height and width of a window that covers `share` of the canvas."""
        area = share * self.height * self.width
        side = round(area if self.is_strip else math.sqrt(area))
        side = max(side, 1) if norm is LINF else max(side, 3) | 1
        if self.is_strip:
            return 1, min(side, self.width)
        side = min(side, self.height, self.width)
        return side, side

    def tiling(self, region: Region, streams: Streams) -> Tensor:
        """The start under L2 and L1: a grid of patterns with random signs, as flat rows."""
        length = self.width if self.is_strip else self.height
        wide = min(max(length // _TILES, 1), self.width)
        tall = 1 if self.is_strip else wide
        left = length % _TILES // 2 if length >= _TILES else 0
        top = 0 if self.is_strip else left
        down, across = self.height // tall, self.width // wide
        turned = (streams.fork(0).uniform(down * across) < 0.5).long().view(-1, 1, down, across)
        signs = streams.fork(1).signs(self.channels * down * across)
        tiles = _patterns(tall, wide, region.norm).to(region.center)[turned]
        tiles = tiles * signs.view(-1, self.channels, down, across, 1, 1)
        grid = tiles.transpose(3, 4).reshape(-1, self.channels, down * tall, across * wide)
        # A negative margin crops the tiles that overrun the canvas.
        right, bottom = self.width - left - across * wide, self.height - top - down * tall
        return pad(grid, (left, right, top, bottom)).flatten(1)


class Windows:
    """Every window of a run, by stage and corner, so that rows at different steps share one read.

    Each shape is drawn once, in the middle of a sheet of twice the canvas's size. Placing it is
    then a matter of choosing a view of the sheet.
    """

    def __init__(
        self, canvas: Canvas, norm: Norm, p_init: float, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.canvas = canvas
        sizes = [canvas.window(p_init / 2**stage, norm) for stage in range(len(HALVINGS) + 1)]
        self._halvings = torch.tensor(HALVINGS, device=device)
        self._extent = torch.tensor([canvas.height, canvas.width], device=device)
        # The reference code never draws an image's last corner. A strip cannot spare its end.
        corners = self._extent - torch.tensor(sizes, device=device) + int(canvas.is_strip)
        self._corners = corners.double()

        def views(shapes: list[Tensor]) -> Tensor:
            height, width = canvas.height, canvas.width
            sheets = torch.zeros(len(shapes), 2 * height, 2 * width, dtype=dtype, device=device)
            for sheet, shape in zip(sheets, shapes, strict=True):
                sheet[height : height + len(shape), width : width + shape.shape[1]] = shape
            return sheets.unfold(1, height, 1).unfold(2, width, 1)

        self._masks = views([torch.ones(size) for size in sizes])
        if norm is not LINF:
            self._patterns = views([one for size in sizes for one in _patterns(*size, norm)])

    def stage(self, proposal: Tensor) -> Tensor:
        return torch.bucketize(proposal, self._halvings)

    def place(self, stage: Tensor, draws: Tensor) -> tuple[Tensor, ...]:
        """A random position for each row, from two uniform `draws`."""
        return (self._extent - (draws * self._corners[stage]).long()).unbind(1)

    def mask(self, stage: Tensor, place: tuple[Tensor, ...]) -> Tensor:
        """(rows, 1, cells), with 1 inside the window."""
        return self._masks[stage, *place].flatten(1)[:, None]

    def pattern(self, stage: Tensor, place: tuple[Tensor, ...], turned: Tensor) -> Tensor:
        return self._patterns[2 * stage + turned, *place].flatten(1)[:, None]


@lru_cache(maxsize=4)
def windows_for(
    shape: tuple[int, ...], norm: Norm, p_init: float, dtype: torch.dtype, device: torch.device
) -> Windows:
    return Windows(Canvas.of(shape), norm, p_init, dtype, device)


def _patterns(height: int, width: int, norm: Norm) -> Tensor:
    """A bump above a dip, and a bump beside a dip, both of norm 1."""

    def upright(rows: int, columns: int) -> Tensor:
        halves = [_bump(rows // 2, columns, norm)] if rows > 1 else []
        whole = torch.cat([*halves, -_bump(rows - rows // 2, columns, norm)])
        return whole / norm.size(whole.flatten())

    return torch.stack([upright(height, width), upright(width, height).T])


def _bump(height: int, width: int, norm: Norm) -> Tensor:
    rings = torch.arange(1, max(height, width) // 2 + 2, dtype=torch.float64)
    levels = rings.pow(-2 if norm is L2 else -4).flip(0).cumsum(0).flip(0)
    down, across = ((torch.arange(size) - size // 2).abs() for size in (height, width))
    bump = levels[torch.maximum(down[:, None], across)]
    return bump / norm.size(bump.flatten())
