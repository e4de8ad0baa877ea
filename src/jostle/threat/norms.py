"""The balls that a perturbation may be confined to, one class each."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from jostle.errors import InputError
from jostle.streams import Streams

_L2_PASSES, _L1_BISECTIONS = 5, 26
_L0_SPREAD = 8.0
_MOST_CHANNELS = 4


class Norm(ABC):
    """What jostle needs to know about a ball. It takes flat rows, and gives sizes as a column."""

    name: ClassVar[str]
    is_box: ClassVar[bool] = False
    """Whether the ball bounds each feature on its own, so that clamping projects onto it."""
    is_count: ClassVar[bool] = False
    """Whether the radius counts the features that change, however far they do."""
    has_radius: ClassVar[bool] = True
    """Whether the threat can be made smaller or larger by one number."""

    def __str__(self) -> str:
        return self.name

    def for_inputs(self, shape: tuple[int, ...]) -> Self:
        """The norm on flat rows that stand for inputs of this shape."""
        return self

    def settings(self) -> dict[str, object]:
        return {"norm": self.name}

    @abstractmethod
    def size(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def shorten(self, length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        """The Euclidean projection onto the ball cut by a box.

        It maps the length of the wanted move along each feature to that of the allowed one.
        """

    def rescaling(self, move: Tensor, radius: Tensor) -> Tensor | None:
        """The factor by which published attacks shrink a move, if they do not project it."""
        return None

    def remainder(self, radius: Tensor, used: Tensor) -> Tensor:
        """The radius that is left for some features once the others have `used` so much."""
        return (radius - used).relu()

    def steepest(self, gradient: Tensor) -> Tensor:
        """PGD's step, at norm 1."""
        return self.unit(gradient)

    def on_sphere(self, streams: Streams, width: int) -> Tensor:
        """Random rows of norm 1."""
        return self.unit(streams.normal(width))

    def in_ball(self, streams: Streams, width: int) -> Tensor:
        """Random rows of norm at most 1."""
        return self.on_sphere(streams, width) * streams.fork(1).uniform(1) ** (1 / width)

    def diagonal(self, features: int) -> float:
        """The distance between opposite corners of a unit cube."""
        return float(self.size(torch.ones(features, dtype=torch.float64)))

    def unit(self, rows: Tensor) -> Tensor:
        """Each row at norm 1, however small or large it was. A row of zeros stays."""
        tiny = torch.finfo(rows.dtype).tiny
        rows = rows / rows.abs().amax(-1, keepdim=True).clamp_min(tiny)  # squares could underflow
        return rows / self.size(rows).clamp_min(tiny)


class LinfNorm(Norm):
    """Each feature may move by up to the radius."""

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


class L2Norm(Norm):
    """The Euclidean ball."""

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
        for _ in range(_L2_PASSES):
            scaled = wanted * scale
            spare = budget - torch.minimum(scaled, available).sum(1, keepdim=True)
            free = (available - scaled).sign_().relu_().mul_(wanted).sum(1, keepdim=True)
            scale = (scale + spare / free.clamp_min(tiny)).clamp(0, 1)
        return torch.minimum(length * scale.sqrt(), room)

    def remainder(self, radius: Tensor, used: Tensor) -> Tensor:
        return ((radius - used) * (radius + used)).relu().sqrt()

    def rescaling(self, move: Tensor, radius: Tensor) -> Tensor:
        return (radius / self.size(move).clamp_min(torch.finfo(move.dtype).tiny)).clamp_max(1)


class L1Norm(Norm):
    """The changes of all features add up to at most the radius."""

    name = "L1"

    def size(self, rows: Tensor) -> Tensor:
        return rows.abs().sum(-1, keepdim=True)

    def shorten(self, length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        """clamp(length − λ, 0, room) with the least λ ≥ 0 that fits in the ball."""
        zero = torch.zeros_like(radius)

        def moved(threshold: Tensor) -> Tensor:
            return (length - threshold).clamp_(zero, room)

        low, high = zero, length.amax(1, keepdim=True)
        for _ in range(_L1_BISECTIONS):
            middle = low.lerp(high, 0.5)
            fits = moved(middle).sum(1, keepdim=True) <= radius
            low, high = torch.where(fits, low, middle), torch.where(fits, middle, high)
        # λ cannot resolve the last bits of the radius, so mix the two sides of its bracket.
        under, over = moved(high), moved(low)
        spare = radius - under.sum(1, keepdim=True)
        between = (over - under).sum(1, keepdim=True).clamp_min(torch.finfo(length.dtype).tiny)
        return under.lerp_(over, (spare / between).clamp(0, 1))

    def on_sphere(self, streams: Streams, width: int) -> Tensor:
        return self.unit(streams.fork(0).signs(width) * streams.uniform(width).log())  # Laplace


class L0Norm(Norm):
    """So many pixels, with all their channels, may take any value in the box.

    In inputs with fewer than three axes, each value counts as a pixel.
    """

    name = "L0"
    is_count = True

    def __init__(self, channels: int = 1) -> None:
        self.channels = channels

    def for_inputs(self, shape: tuple[int, ...]) -> Self:
        _require_channels_first(shape)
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
        return streams.fork(0).signs(width) * _L0_SPREAD * streams.uniform(width)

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


def _require_channels_first(shape: tuple[int, ...]) -> None:
    """With the channels last, a whole column of the image would count as one pixel."""
    if len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > _MOST_CHANNELS:
        raise InputError(
            f"Inputs of shape {shape} seem to have their channels last, but pixels are counted "
            "with the channels first. Pass x.permute(0, 3, 1, 2), and permute back in the model."
        )


class PatchNorm(L0Norm):
    """The pixels of one rectangle, anywhere in the image, may take any value in the box.

    The size of a change is its number of pixels, or infinite if no patch covers them all.
    """

    name = "patch"
    has_radius = False

    def __init__(self, sides: tuple[int, int], shape: tuple[int, ...] = ()) -> None:
        super().__init__(torch.Size(shape[:-2]).numel())
        self.sides, self.image = sides, shape[-2:]

    def for_inputs(self, shape: tuple[int, ...]) -> Self:
        _require_channels_first(shape)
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


LINF, L2, L1, L0 = LinfNorm(), L2Norm(), L1Norm(), L0Norm()
NORMS = [LINF, L2, L1, L0]


def parse_norm(name: str | Norm, among: Sequence[Norm] | None = None) -> Norm:
    for norm in (among := among or NORMS):
        if str(name).casefold() == norm.name.casefold():
            return norm
    cure = " For a patch, give its size as patch." * (str(name).casefold() == "patch")
    raise InputError(f"norm must be one of {', '.join(map(str, among))}; got {name!r}.{cure}")
