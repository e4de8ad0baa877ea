"""A tiny ReLU network, and its smallest perturbations by mixed-integer programming."""

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn

TOP = 6.0
"""Features lie between 0 and this."""


def relu_case(features=6, hidden=8, classes=3, count=16, whole=3, seed=0):
    """The first `whole` features are whole numbers."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, classes))
        x = TOP * torch.rand(200, features)
        x[:, :whole] = x[:, :whole].round()
        with torch.no_grad():
            model[0].weight.normal_()
            model[0].bias.copy_(torch.randn(hidden) - model[0].weight.sum(1) * TOP / 2)
            model[2].bias.sub_(model(x).mean(0))
            return model.eval(), x[:count], model(x[:count]).argmax(1)


def smallest(model, x, label, norm, whole=0):
    """Under Linf, L1 or L0, to any other class."""
    rivals = set(range(model[2].out_features)) - {label}
    return min(_smallest_to(model, x.double().numpy(), label, r, norm, whole) for r in rivals)


def _smallest_to(model, x, label, rival, norm, whole):
    w, b, v, c = (p.detach().double().numpy() for p in model.parameters())
    hidden, n = w.shape
    big = np.abs(w).sum(1) * TOP + np.abs(b)
    # The variables: the point, the size of each change, the activations, their switches, the norm.
    blocks = np.split(np.eye(2 * n + 2 * hidden + 1), np.cumsum([n, n, hidden, hidden]))
    point, change, active, switch, size = blocks
    reach = change * (TOP if norm == "L0" else 1)
    constraints = [
        LinearConstraint(point - reach, ub=x),
        LinearConstraint(point + reach, lb=x),
        LinearConstraint(active - w @ point, lb=b),
        LinearConstraint(active - w @ point + big[:, None] * switch, ub=b + big),
        LinearConstraint(active - big[:, None] * switch, ub=0),
        LinearConstraint((v[rival] - v[label]) @ active, lb=c[label] - c[rival]),
        LinearConstraint((change if norm == "Linf" else change.sum(0)) - size, ub=0),
    ]
    discrete = point[:whole].sum(0) + switch.sum(0) + change.sum(0) * (norm == "L0")
    upper = TOP * (point + change).sum(0) + big @ active + switch.sum(0) + n * TOP * size[0]
    found = milp(size[0], constraints=constraints, integrality=discrete, bounds=Bounds(0, upper))
    return found.fun if found.success else np.inf
