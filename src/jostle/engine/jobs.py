"""What goes into the engine and what comes out, one row per job."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from jostle.streams import Streams
from jostle.threat import Region


@dataclass(frozen=True)
class Task:
    region: Region
    labels: Tensor
    streams: Streams
    targets: Tensor | None = None
    must_reach_target: bool = False
    """Otherwise any wrong class is a success, and the target only steers the loss."""
    enough: Tensor | None = None
    """A job ends once its margin is below this."""
    rivals: Tensor | None = None
    """Classes whose least margins are wanted."""
    variants: Tensor | None = None
    """For an attack that has several forms, the one that each job runs. By default the first."""
    keeps_best: bool = True
    """Otherwise only the last point is wanted, and nothing on the way is noted."""


@dataclass
class Findings:
    """The best that each job has seen inside its region. A margin below zero is a success."""

    job: Tensor
    """On the host."""
    point: Tensor
    margin: Tensor
    rival_margins: Tensor
    last_point: Tensor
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
        return cls(job, center, margins[:, 0], margins[:, 1:], center, none, none, none)
