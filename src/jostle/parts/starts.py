"""Starts: the first point of an attack."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from jostle.streams import Streams
from jostle.threat import Norm, Region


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
        if region.norm is Norm.LINF:
            move = 2 * streams.uniform(region.width) - 1
        else:
            depth = streams.fork(1).uniform(1) ** (1 / region.width)
            move = _on_sphere(region, streams) * depth
        return region.clip(region.center + region.radius * move)


@dataclass(frozen=True)
class Corner(Start):
    """A random corner of the L∞ ball, or a random point on the surface of another ball."""

    def _point(self, region: Region, streams: Streams) -> Tensor:
        return region.clip(region.center + region.radius * _on_sphere(region, streams))


def _on_sphere(region: Region, streams: Streams) -> Tensor:
    if region.norm is Norm.LINF:
        return streams.signs(region.width)
    if region.norm is Norm.L2:
        return Norm.L2.unit(streams.normal(region.width))
    laplace = streams.fork(0).signs(region.width) * streams.uniform(region.width).log()
    return Norm.L1.unit(laplace)
