"""Linear classifiers, whose worst case in a ball cut by a box is known exactly."""

import numpy as np
import torch
from scipy.optimize import brentq
from torch import nn


def linear_case(classes=5, shape=(20,), count=80, seed=0):
    """A model, and inputs labelled by it. A tenth are mislabelled; many values touch the box."""
    generator = torch.Generator().manual_seed(seed)
    features = int(np.prod(shape))
    model = nn.Sequential(nn.Flatten(), nn.Linear(features, classes)).eval()
    with torch.no_grad():
        model[1].weight.copy_(torch.randn(classes, features, generator=generator))
        model[1].bias.copy_(-model[1].weight.sum(1) / 2)
        x = (1.4 * torch.rand(count, *shape, generator=generator) - 0.2).clamp(0, 1)
        y = model(x).argmax(1)
    y[9::10] = (y[9::10] + 1) % classes
    return model, x, y


def largest_drop(slope, room, eps, norm):
    """max Σ slope·m over 0 ≤ m ≤ room with ‖m‖ ≤ eps, for slope ≥ 0."""
    if norm == "Linf":
        return slope @ np.minimum(room, eps)
    if norm == "L1":
        order = np.argsort(-slope)
        return slope[order] @ np.diff(np.minimum(np.cumsum(room[order]), eps), prepend=0)

    def move(scale):
        return np.minimum(scale * slope, room)

    if np.linalg.norm(move(1e9)) <= eps:
        return slope @ move(1e9)
    return slope @ move(brentq(lambda s: np.linalg.norm(move(s)) - eps, 0, 1e9, maxiter=500))


def exact_margins(model, x, y, eps, norm="Linf", bounds=(0, 1), mask=1):
    """Each sample's least margin. `eps` and `mask` broadcast against the flattened inputs."""
    weight, bias = (p.detach().double().numpy() for p in model[1].parameters())
    x = x.flatten(1).double().numpy()
    eps, mask = np.broadcast_to(eps, x.shape), np.broadcast_to(mask, x.shape)
    least = np.full(len(x), np.inf)
    for i, label in enumerate(y.tolist()):
        for rival in set(range(len(bias))) - {label}:
            w = weight[label] - weight[rival]
            room = np.where(w > 0, x[i] - bounds[0], bounds[1] - x[i]) * mask[i]
            drop = largest_drop(np.abs(w), room, eps[i] if norm == "Linf" else eps[i, 0], norm)
            least[i] = min(least[i], w @ x[i] + bias[label] - bias[rival] - drop)
    return torch.from_numpy(least)
