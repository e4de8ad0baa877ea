"""Starts: the first point of an attack."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from jostle.streams import Streams
from jostle.threat import Region


class Start(ABC):
    @abstractmethod
    def _point(self, region: Region, streams: Streams) -> Tensor: ...


@dataclass(frozen=True)
class Zero(Start):
    """The clean input."""

    def _point(self, region: Region, streams: Streams) -> Tensor:
        return region.center


@dataclass(frozen=True)
class Uniform(Start):
    """Uniform in the ball, then cut to the box."""

    def _point(self, region: Region, streams: Streams) -> Tensor:
        move = region.norm.in_ball(streams, region.width)
        return region.clip(region.center + region.stride * move)


@dataclass(frozen=True)
class Corner(Start):
    """A random corner of the L∞ ball, or a random point on the surface of another ball."""

    def _point(self, region: Region, streams: Streams) -> Tensor:
        move = region.norm.on_sphere(streams, region.width)
        return region.clip(region.center + region.stride * move)
