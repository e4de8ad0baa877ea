"""T-MIFPE's four scenarios and three precisions, and the quantity G that its scale maximises."""

from enum import StrEnum

import torch
from torch import Tensor

from jostle.parts.logits import pick

PRECISIONS = {"16-bit": torch.float16, "32-bit": torch.float32, "64-bit": torch.float64}


class Scenario(StrEnum):
    UNBROKEN = "untargeted, not yet broken"
    BROKEN = "untargeted, broken"
    UNREACHED = "targeted, not yet reached"
    REACHED = "targeted, reached"

    @property
    def targeted(self) -> bool:
        return self in (Scenario.UNREACHED, Scenario.REACHED)

    @property
    def fooled(self) -> bool:
        return self in (Scenario.BROKEN, Scenario.REACHED)

    def leading_term(self, logits: Tensor, classes: Tensor, scale: Tensor) -> Tensor:
        """Compute G, for each row's label or target in `classes` and its c in `scale`."""
        shares = (scale[:, None] * logits).softmax(1)
        ranked = shares.sort(1, descending=True).values
        if self is Scenario.BROKEN:
            return scale * ranked[:, 0]
        if self is Scenario.UNREACHED:
            return scale * (ranked[:, 0] - pick(shares, classes))
        return scale * ranked[:, 1:].sum(1)  # 1 − p₁ would cancel


def behind_top(logits: Tensor) -> Tensor:
    """Give each logit's distance to the highest."""
    return logits.amax(1, keepdim=True) - logits
