"""What goes into the engine's loop and what comes out, one row per job."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from jostle.streams import Streams
from jostle.threat import Region

Keep = Literal["best", "loss", "last"]
"""A job's point of least margin, that of highest loss, or its last one."""


@dataclass(frozen=True)
class Jobs:
    """A job is one run of one attack on one sample. Several jobs may share a sample."""

    samples: Tensor
    streams: Streams
    targets: Tensor | None = None
    must_reach_target: bool = False
    """Otherwise any wrong class is a success, and the target only steers the loss."""
    enough: Tensor | None = None
    """A job ends once its margin is below this."""
    rivals: Tensor | None = None
    """Classes whose least margins are wanted."""
    store_below: Tensor | None = None
    """A job's best point is stored if its margin is below this, even if it is no example."""
    keep: Keep = "best"

    def __len__(self) -> int:
        return len(self.samples)


@dataclass(frozen=True, kw_only=True)
class Task(Jobs):
    """Jobs on the model's device, with their inputs."""

    region: Region
    labels: Tensor
    clean_logits: Tensor | None = None
    start: Tensor | None = None
    """Where to go on from. A row of NaN has no such point."""


@dataclass
class Findings:
    """The best that each job has seen inside its region. A margin below zero is a success."""

    job: Tensor
    """On the host."""
    point: Tensor
    margin: Tensor
    leader: Tensor
    """The highest wrong class at the kept point, if some classes are no rivals. Else −1."""
    loss: Tensor
    """Noted only where it decides which point is kept."""
    rival_margins: Tensor
    steps: Tensor
    gradients: Tensor
    """How many gradients were read. The next two count those of no use."""
    zero_gradients: Tensor
    nan_gradients: Tensor

    def __len__(self) -> int:
        return len(self.job)

    @classmethod
    def blank(cls, job: Tensor, task: Task) -> Self:
        center = task.region.center
        rivals = 0 if task.rivals is None else task.rivals.shape[1]
        margins = center.new_full((len(job), 1 + rivals), torch.inf)
        none = torch.zeros_like(task.labels)
        return cls(
            job, center, margins[:, 0], none - 1, -margins[:, 0], margins[:, 1:], *[none] * 4
        )
