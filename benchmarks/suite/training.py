"""PGD training that uses nothing of jostle, so that the models stay the same as it changes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BATCH_SIZE = 64
ATTACK_STEPS = 5
LEARNING_RATE = 5e-3


def train(model: nn.Module, x: Tensor, y: Tensor, eps: float, norm: str, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps)
    model.train()
    for step in range(steps):
        batch = torch.randint(len(x), (BATCH_SIZE,))
        # At the full radius from the start, small networks collapse to a constant.
        radius = eps * min(1.0, 4 * (step + 1) / steps)
        examples = pgd(model, x[batch], y[batch], radius, norm, ATTACK_STEPS)
        optimizer.zero_grad()
        F.cross_entropy(model(examples), y[batch]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    model.eval()


def pgd(model: nn.Module, x: Tensor, y: Tensor, eps: float, norm: str, steps: int) -> Tensor:
    point = (x + shrink(eps * (2 * torch.rand_like(x) - 1), eps, norm)).clamp(0, 1)
    for _ in range(steps):
        loss = F.cross_entropy(model(point.requires_grad_()), y, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, point)
        point = point.detach()
        point = point + steepest_step(point, gradient, 2.5 * eps / steps, norm)
        point = x + shrink(point.clamp(0, 1) - x, eps, norm)
    return point


def steepest_step(point: Tensor, gradient: Tensor, size: float, norm: str) -> Tensor:
    if norm == "Linf":
        return size * gradient.sign()
    if norm == "L2":
        return size * F.normalize(gradient.flatten(1), dim=1).view_as(point)
    # The steepest pixels each go all the way to their bound, until the step is spent.
    room = torch.where(gradient > 0, 1 - point, point).flatten(1)
    order = gradient.flatten(1).abs().argsort(dim=1, descending=True)
    room = room.gather(1, order)
    moves = (size - room.cumsum(1) + room).clamp_min(0).minimum(room)
    return torch.zeros_like(room).scatter(1, order, moves).view_as(point) * gradient.sign()


def shrink(move: Tensor, eps: float, norm: str) -> Tensor:
    """Into the ball. Under L1 this is not the nearest point, but it saves a sort."""
    return move.clamp(-eps, eps) if norm == "Linf" else move.renorm(int(norm[1]), 0, eps)
