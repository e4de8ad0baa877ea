"""Expectation over transformation (EOT; Athalye et al., 2018), for random models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.models.gradients.base import Objective, Reading, Softness, Wrapper
from jostle.rows import map_leaves


@dataclass(frozen=True)
class Averaged(Wrapper):
    """Logits and gradients are means over several draws."""

    draws: int

    @property
    def name(self) -> str:
        return f"{self.inner.name}, over {self.draws} draws"

    @property
    def cost(self) -> int:
        return self.draws * self.inner.cost

    def logits(self, x: Tensor) -> Tensor:
        return _mean(*(self.inner.logits(x) for _ in range(self.draws)))

    def read(
        self, x: Tensor, objectives: Sequence[Objective], softness: Softness | None = None
    ) -> Iterator[Reading]:
        draws = [list(self.inner.read(x, objectives, softness)) for _ in range(self.draws)]
        return iter(map_leaves(_mean, *draws))


def _mean(*tensors: Tensor) -> Tensor:
    return torch.stack(tensors).mean(0)
