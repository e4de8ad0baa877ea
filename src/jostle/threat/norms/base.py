"""What jostle needs to know about a ball."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import torch
from torch import Tensor

from jostle.streams import Streams


class Norm(ABC):
    """Works on flat rows, and gives one value for each as a column."""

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
