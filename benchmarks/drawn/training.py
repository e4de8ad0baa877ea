"""Training and a choice of radius that use nothing of jostle, so they stay as it changes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.drawn.draw import Draw

STEPS, BATCH_SIZE, LEARNING_RATE = 500, 64, 5e-3
TRAINING_RADIUS = 0.08  # under L∞

LOSSES = {
    "cross-entropy": F.cross_entropy,
    "smoothed labels": lambda z, y: F.cross_entropy(z, y, label_smoothing=0.2),
    "cold": lambda z, y: F.cross_entropy(z / 20, y),
    "hinge": F.multi_margin_loss,
    "squared error": lambda z, y: F.mse_loss(
        z - z.mean(1, keepdim=True), F.one_hot(y, z.shape[1]) - 1 / z.shape[1]
    ),
}


def train(model: nn.Module, x: Tensor, y: Tensor, draw: Draw) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEPS)
    eps = TRAINING_RADIUS * _scale(draw.norm, x[0].numel())
    for step in range(STEPS):
        rows = torch.randint(len(x), (BATCH_SIZE,))
        inputs = x[rows]
        if draw.adversarial:
            # At the full radius from the start, small networks collapse to a constant.
            radius = eps * min(1.0, 3 * (step + 1) / STEPS)
            inputs = pgd(model.eval(), inputs, y[rows], radius, draw.norm, steps=2)
        optimizer.zero_grad()
        LOSSES[draw.loss](model.train()(inputs), y[rows]).backward()
        optimizer.step()
        schedule.step()
    model.eval().requires_grad_(False)


def choose_radius(model: nn.Module, x: Tensor, y: Tensor, draw: Draw) -> float:
    """The radius at which the drawn share of the correct samples survives PGD, by bisection."""
    scale, correct = _scale(draw.norm, x[0].numel()), model(x).argmax(1) == y
    low, high = 0.002 * scale, 0.4 * scale
    for _ in range(7):
        eps = math.sqrt(low * high)
        left = correct & (model(pgd(model, x, y, eps, draw.norm, steps=10)).argmax(1) == y)
        low, high = (eps, high) if left.sum() > draw.surviving * correct.sum() else (low, eps)
    return float(f"{low:.3g}")


def pgd(model: nn.Module, x: Tensor, y: Tensor, eps: float, norm: str, steps: int) -> Tensor:
    """On the margin, whose gradient does not underflow."""
    point = x
    for _ in range(steps):
        logits = model(point := point.detach().requires_grad_())
        rival = logits.scatter(1, y[:, None], -torch.inf).amax(1)
        (gradient,) = torch.autograd.grad((rival - logits.gather(1, y[:, None])[:, 0]).sum(), point)
        point = point.detach() + _steepest_step(point.detach(), gradient, 2 * eps / steps, norm)
        move = point.clamp(0, 1) - x
        point = x + (move.clamp(-eps, eps) if norm == "Linf" else move.renorm(int(norm[1]), 0, eps))
    return point


def _steepest_step(point: Tensor, gradient: Tensor, size: float, norm: str) -> Tensor:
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


def _scale(norm: str, features: int) -> float:
    """From a radius under L∞ to one that is about as hard."""
    return {"Linf": 1.0, "L2": math.sqrt(features) * 0.6, "L1": features**0.75 / 2}[norm]
