"""The interface of update rules."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from jostle.threat import Region


@dataclass(frozen=True)
class Step:
    """What an update rule is told about one step. Tensors have one flat row for each sample.

    Rows of a batch can be at different steps, because finished samples make room for others.

    Attributes:
        point: Where the gradient was taken.
        number: A column that counts each row's steps from 0.
        factor: A column with the schedule's factor on the step size.
    """

    point: Tensor
    number: Tensor
    factor: Tensor
    _region: Region

    @property
    def clean(self) -> Tensor:
        """The clean inputs."""
        return self._region.center

    @property
    def eps(self) -> Tensor:
        """The radius: a column, or one value for each feature."""
        return self._region.radius

    @property
    def norm(self) -> str:
        """The norm's name, such as "Linf"."""
        return self._region.norm.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input, for a rule that needs more than flat rows."""
        return tuple(self._region.shape)

    def project(self, points: Tensor) -> Tensor:
        """Allowed points near `points`: shrunk into the ball, and cut to the box."""
        return self._region.clip(points)


@runtime_checkable
class Update(Protocol):
    """An update rule is any object with these two methods.

    Its state is None or a tensor with one row for each sample, or a tuple, dict or dataclass of
    those.
    """

    def init(self, point: Tensor, /) -> Any:
        """The state at the first point."""

    def update(self, gradient: Tensor, state: Any, step: Step, /) -> tuple[Tensor, Any]:
        """The next point, which the attack then projects, and the next state."""
