"""Small problems for the standard attacks, and exact answers for the linear ones."""

import math

import numpy as np
import torch
from pyautoattack.autopgd_base import L1_projection
from scipy.optimize import linprog
from torch import nn

from jostle.threat import Threat
from tests.checks import inspecting

NORMS = ["Linf", "L2", "L1"]
SHAPES = [(20,), (1,), (2, 50), (28, 9), (2, 3, 6, 6), (1, 8, 64), (1, 64, 8), (3, 4, 4)]


def problem(shape=(16,), classes=10, count=16, hidden=0, dtype=torch.float32):
    """A linear model, or a smooth one with a hidden layer, and inputs that it gets right."""
    width = math.prod(shape)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = [nn.Linear(width, hidden), nn.Tanh()] if hidden else []
        model = nn.Sequential(nn.Flatten(), *layers, nn.Linear(hidden or width, classes))
        x = torch.rand(count, *shape).to(dtype)
    model.requires_grad_(False)
    model[1].weight *= 8
    model[1].bias -= model[1].weight.sum(1) / 2
    model = model.to(dtype).eval()
    return model, x, model(x).argmax(1)


def radius(norm, shape, size=0.1):
    """Radii of similar strength under the three norms."""
    width = math.prod(shape)
    return size * {"Linf": width**-0.5, "L2": 1, "L1": width**0.5 / 2}[norm]


def shortest_move(normal, need, room, norm):
    """The least norm of m with |normal|·m ≥ need and 0 ≤ m ≤ room, from scipy or by bisection."""
    weight, width = np.abs(normal), len(normal)
    if weight @ room < need:
        return math.inf
    if norm == "L1":
        return linprog(np.ones(width), [-weight], [-need], bounds=[(0, c) for c in room]).fun
    speed, low, high = (weight if norm == "L2" else np.ones(width)), 0.0, 1e6
    for _ in range(80):
        middle = (low + high) / 2
        enough = weight @ np.minimum(middle * speed, room) >= need
        low, high = (low, middle) if enough else (middle, high)
    return np.linalg.norm(np.minimum(high * speed, room), 2 if norm == "L2" else np.inf)


def exact_distances(model, x, y, norm):
    """For a linear model, how far each input is from the nearest wrong class within [0, 1]."""
    weight, logits = model[1].weight.double().numpy(), model(x).double().numpy()

    def to_class(point, scores, label, wrong):
        normal = weight[wrong] - weight[label]
        room = np.where(normal > 0, 1 - point, point)
        return shortest_move(normal, scores[label] - scores[wrong], room, norm)

    rows = zip(x.flatten(1).double().numpy(), logits, y.tolist(), strict=True)
    classes = range(len(weight))
    return torch.tensor([min(to_class(*row, j) for j in classes if j != row[2]) for row in rows])


def tidy_l1_projection(x, move, eps):
    """The peer's, without the rounding errors that it goes on to treat as perturbation."""
    correction = L1_projection(x, move, eps).double()
    return correction.where((move + correction).abs() > 1e-6, -move)


def fooled(model, x, y):
    return model(x).argmax(1) != y


def admitted(x, examples, **threat):
    samples = torch.arange(len(x))
    return bool(Threat.build(x.shape, **threat).admits(x, examples, samples).all())


def quick(adversary, queries=10, targets=2):
    """The same AutoAttack with short runs."""
    adversary.apgd.n_iter = adversary.apgd_targeted.n_iter = adversary.fab.n_iter = 5
    adversary.apgd.use_largereps = adversary.apgd_targeted.use_largereps = False
    adversary.apgd_targeted.n_target_classes = adversary.fab.n_target_classes = targets
    adversary.square.n_queries = queries
    return adversary


def short_of_memory(model):
    """The model on a device that takes 20 rows, and 10 if they want a gradient."""

    def call(x):
        if len(x) > (10 if x.requires_grad else 20):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return model(x)

    return call


class Recorder(nn.Module):
    """Notes the inputs of an attack's calls, and separately of those that want a gradient."""

    def __init__(self, model):
        super().__init__()
        self.model, self.calls, self.differentiated = model, [], []
        self.eval()

    def forward(self, x):
        if not inspecting():
            self.calls.append(x.detach().clone())
            if x.requires_grad:
                self.differentiated.append(self.calls[-1])
        return self.model(x)
