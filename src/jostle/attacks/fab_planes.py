"""The shortest move from a point to a plane that stays in a box."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from jostle.threat import L1, L2, LINF, Norm

_NEGLIGIBLE = 1e-8  # of the normal's largest entry
_NEWTON_PASSES = 12


class Planes:
    """The planes with one `normal` per row. Under L∞, `units` gives each coordinate's scale."""

    def __init__(self, normal: Tensor, low: Tensor, high: Tensor, norm: Norm, units: Tensor):
        self._low, self._high = low, high
        self._peak = LINF.size(normal).clamp_min(torch.finfo(normal.dtype).tiny)
        weight = normal.abs() / self._peak
        # The 1s only keep the arithmetic finite: those coordinates have no direction to move in.
        matters = weight > _NEGLIGIBLE
        self._sign, self._weight = normal.sign() * matters, weight.where(matters, 1)
        self._share_out: Callable[[Tensor, Tensor], Tensor]
        if norm is L1:
            order = weight.argsort(dim=1, descending=True, stable=True)
            self._share_out = partial(_steepest_first, self._weight, order)
        else:
            speed = self._weight if norm is L2 else units
            self._share_out = partial(_all_together, self._weight, speed)

    def move(self, points: Tensor, height: Tensor) -> Tensor:
        """The shortest d with normal·d = −`height`. If the box allows none, the nearest miss."""
        direction = self._sign * -height.sign()
        need = height.abs() / self._peak
        room = (torch.where(direction > 0, self._high, self._low) - points).abs_()
        # No coordinate has to do more than all the work, which also bounds an endless box.
        room = torch.minimum(room, need / self._weight).mul_(direction.abs())
        return self._share_out(room, need).mul_(direction).nan_to_num_(0, 0, 0)


def _all_together(weight: Tensor, speed: Tensor, room: Tensor, need: Tensor) -> Tensor:
    """min(λ·speed, room), with the λ at which its weighted sum is `need`.

    The sum is concave and piecewise linear in λ, so Newton's method closes in from below and
    lands on the answer within a few passes, at a fraction of the cost of sorting.
    """
    tiny = torch.finfo(room.dtype).tiny
    rate, limit = weight * speed, room / speed.clamp_min(tiny)
    level = torch.zeros_like(need)
    for _ in range(_NEWTON_PASSES):
        reached = torch.minimum(limit, level)
        slope = (limit - reached).sign_().mul_(rate).sum(1, keepdim=True)
        missing = need - reached.mul_(rate).sum(1, keepdim=True)
        level = level + (missing.relu() / slope).where(slope > 0, 0)
    unreachable = (weight * room).sum(1, keepdim=True) <= need
    return room.where(unreachable, torch.minimum(level * speed, room))


def _steepest_first(weight: Tensor, order: Tensor, room: Tensor, need: Tensor) -> Tensor:
    gains = (weight * room).gather(1, order)
    before = torch.empty_like(gains).scatter_(1, order, gains.cumsum(1) - gains)
    return torch.minimum((need - before).relu_().div_(weight), room)
