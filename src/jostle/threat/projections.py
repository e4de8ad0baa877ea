"""Euclidean projections onto a ball cut by a box.

Both take the length of the wanted move and the room up to the box, per coordinate, and return the
length of the allowed move.
"""

import torch
from torch import Tensor

_L2_PASSES = 5
_L1_PASSES = 26


def shorten_l2(length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
    """min(s·length, room) with the largest s ≤ 1 that fits in the ball.

    Each pass hands the radius that clipped coordinates cannot use to the others. s only grows and
    never overshoots, so stopping after a few passes is safe.
    """
    tiny = torch.finfo(length.dtype).tiny
    wanted, available = length.square().mul_(room.sign()), room.clamp_max(radius).square_()
    budget = radius.square()
    scale = (budget / wanted.sum(1, keepdim=True).clamp_min(tiny)).clamp_max(1)
    for _ in range(_L2_PASSES):
        scaled = wanted * scale
        spare = budget - torch.minimum(scaled, available).sum(1, keepdim=True)
        free = (available - scaled).sign_().relu_().mul_(wanted).sum(1, keepdim=True)
        scale = (scale + spare / free.clamp_min(tiny)).clamp(0, 1)
    return torch.minimum(length * scale.sqrt(), room)


def shorten_l1(length: Tensor, room: Tensor, radius: Tensor) -> Tensor:
    """clamp(length − λ, 0, room) with the least λ ≥ 0 that fits in the ball."""

    def moved(threshold: Tensor) -> Tensor:
        return torch.minimum((length - threshold).relu_(), room)

    low, high = torch.zeros_like(radius), length.amax(1, keepdim=True)
    for _ in range(_L1_PASSES):
        middle = (low + high) / 2
        fits = moved(middle).sum(1, keepdim=True) <= radius
        low, high = torch.where(fits, low, middle), torch.where(fits, middle, high)
    # λ cannot resolve the last bits of the radius, so mix the two sides of its bracket.
    under, over = moved(high), moved(low)
    spare = radius - under.sum(1, keepdim=True)
    between = (over - under).sum(1, keepdim=True).clamp_min(torch.finfo(length.dtype).tiny)
    return under.lerp_(over, (spare / between).clamp(0, 1))
