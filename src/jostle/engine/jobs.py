"""What goes into the engine's loop and what comes out, one row per job."""

from dataclasses import dataclass, field
from typing import Literal, Self

import torch
from torch import Tensor

from jostle.models.extras import Extras
from jostle.streams import Streams
from jostle.threat import MISCLASSIFICATION, Goal, Region

Keep = Literal["best", "loss", "last", "nearest"]
"""A job's point of least margin, that of highest loss, its last one, or its nearest success."""


@dataclass(frozen=True)
class Jobs:
    """A job is one run of one attack on one sample. Several jobs may share a sample."""

    samples: Tensor
    streams: Streams
    targets: Tensor | None = None
    must_reach_target: bool = False
    """The targets are the goal's, and the attack sees the model's own logits. Otherwise it sees
    the goal as a misclassification, and a target only steers its loss."""
    enough: Tensor | None = None
    """A job succeeds once its margin is below this, and ends unless it seeks the nearest point."""
    gives_up: bool = False
    """A job ends after three quarters of its steps if it is too slow to close any margin."""
    rivals: Tensor | None = None
    """Classes whose least margins are wanted."""
    store_below: Tensor | None = None
    """A job's best point is stored if its margin is below this, even if it is no example. A
    nearest point is checked and stored only if its distance is below this."""
    keep: Keep = "best"
    radius: Tensor | None = None
    clean_margin: Tensor | None = None
    """For a job that seeks the nearest point: where to look first, and the margin to its target."""
    factors: Tensor | None = None
    """Four columns, which scale the attack's step, softness, noise and enlargement. They stay on
    the host, which can then tell what a step needs without asking the device."""

    def __len__(self) -> int:
        return len(self.samples)


@dataclass(frozen=True, kw_only=True)
class Task(Jobs):
    """Jobs on the attack's device, with their inputs."""

    region: Region
    labels: Tensor
    goal: Goal = MISCLASSIFICATION
    extras: Extras = field(default_factory=dict)
    clean_logits: Tensor | None = None
    start: Tensor | None = None
    """Where to go on from. A row of NaN has no such point."""

    @property
    def ends_below(self) -> Tensor | None:
        return None if self.keep == "nearest" else self.enough

    def start_or(self, points: Tensor) -> Tensor:
        """Give each job's point to go on from, or its row of `points` if it has none."""
        return points if self.start is None else self.start.where(self.start.isfinite(), points)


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
    """Noted only where it decides which point is kept. For the nearest, minus its distance."""
    rival_margins: Tensor
    steps: Tensor
    gradients: Tensor
    """How many gradients were read. The next two count those of no use."""
    zero_gradients: Tensor
    nan_gradients: Tensor

    def __len__(self) -> int:
        return len(self.job)

    def all_margins(self) -> Tensor:
        return torch.cat([self.margin[:, None], self.rival_margins], 1)

    @classmethod
    def blank(cls, job: Tensor, task: Task) -> Self:
        center = task.region.center
        rivals = 0 if task.rivals is None else task.rivals.shape[1]
        margins = center.new_full((len(job), 1 + rivals), torch.inf)
        none = torch.zeros_like(task.labels)
        return cls(
            job, center, margins[:, 0], none - 1, -margins[:, 0], margins[:, 1:], *[none] * 4
        )
