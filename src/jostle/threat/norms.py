"""The norms, over flat rows."""

from enum import StrEnum

import torch
from torch import Tensor

from jostle.errors import InputError


class Norm(StrEnum):
    LINF = "Linf"
    L2 = "L2"
    L1 = "L1"

    @classmethod
    def parse(cls, name: str) -> "Norm":
        for norm in cls:
            if str(name).casefold() == norm.casefold():
                return norm
        raise InputError(f"norm must be one of {', '.join(cls)}; got {name!r}.")

    @property
    def dual(self) -> "Norm":
        return {Norm.LINF: Norm.L1, Norm.L2: Norm.L2, Norm.L1: Norm.LINF}[self]

    def diagonal(self, features: int) -> float:
        """The distance between opposite corners of a unit cube."""
        return {Norm.LINF: 1, Norm.L2: features**0.5, Norm.L1: features}[self]

    def size(self, rows: Tensor) -> Tensor:
        """The norm of each row, as a column."""
        if self is Norm.LINF:
            return rows.abs().amax(-1, keepdim=True)
        if self is Norm.L2:
            # sum() adds pairwise, which vector_norm() does not: it matters on large images.
            return rows.square().sum(-1, keepdim=True).sqrt()
        return rows.abs().sum(-1, keepdim=True)

    def unit(self, rows: Tensor) -> Tensor:
        """Each row at norm 1, however small or large it was. A row of zeros stays."""
        tiny = torch.finfo(rows.dtype).tiny
        rows = rows / Norm.LINF.size(rows).clamp_min(tiny)  # squares could underflow
        return rows if self is Norm.LINF else rows / self.size(rows).clamp_min(tiny)
