"""What finished jobs leave behind. The fields are the columns that a run folder stores."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Outcomes:
    """One row for each job, on the host.

    Attributes:
        job: Its position among the jobs that were run together.
        broken: Whether the checker accepted its example.
        stored: Whether its point is stored, as every example is.
        outside: Whether its candidate lay outside the threat.
        prediction, checked_margin, distance: What the checker saw, where it was asked.
        margin, rival_margins: The least that the attack saw, to any class and to each rival.
        leader, steps, gradients, zero_gradients, nan_gradients: As in `Findings`.
        segment, row: Where a store holds the point.
    """

    job: Tensor
    sample: Tensor
    broken: Tensor
    stored: Tensor
    outside: Tensor
    prediction: Tensor
    checked_margin: Tensor
    distance: Tensor
    margin: Tensor
    rival_margins: Tensor
    leader: Tensor
    steps: Tensor
    gradients: Tensor
    zero_gradients: Tensor
    nan_gradients: Tensor
    segment: Tensor
    row: Tensor

    def __len__(self) -> int:
        return len(self.job)

    @classmethod
    def blank(cls, job: Tensor, sample: Tensor, **known: Tensor) -> Self:
        """Of jobs that saw nothing, but for the `known` columns."""
        count, columns = len(job), {"job": job, "sample": sample}
        for names, value, dtype in (
            (("broken", "stored", "outside"), False, torch.bool),
            (("prediction", "leader", "segment", "row"), -1, torch.int64),
            (("checked_margin", "distance", "margin"), torch.inf, torch.float64),
            (("steps", "gradients", "zero_gradients", "nan_gradients"), 0, torch.int32),
        ):
            for name in names:
                columns[name] = known.get(name, torch.full((count,), value)).to("cpu", dtype)
        columns["rival_margins"] = known.get("rival_margins", torch.empty(count, 0)).cpu()
        return cls(**{field.name: columns[field.name] for field in fields(cls)})

    @property
    def place(self) -> Tensor:
        """The segment and the row, side by side."""
        return torch.stack([self.segment, self.row], 1)

    def within(self, eps: float) -> Tensor:
        return self.distance <= eps * (1 + 1e-9)  # 8-bit levels are not exact in float64


Checked = tuple[Outcomes, Tensor]
"""Outcomes, and the point of each one that is `stored`."""
