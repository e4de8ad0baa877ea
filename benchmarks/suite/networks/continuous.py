"""Continuous networks with unusual activations, heads or depth."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from benchmarks.suite.networks.layers import Shape, features, small_cnn


class MaxMin(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=1)
        return torch.cat([first.maximum(second), first.minimum(second)], 1)


def lipschitz(shape: Shape, classes: int) -> nn.Module:
    """GroupSort between 1-Lipschitz layers. The last layer is free, and sets the temperature."""
    layers, size = [nn.Flatten()], torch.Size(shape).numel()
    for inputs in (size, 128, 128):
        linear = nn.Linear(inputs, 128)
        nn.init.orthogonal_(linear.weight)
        layers += [spectral_norm(linear), MaxMin()]
    return nn.Sequential(*layers, nn.Linear(128, classes))


class Maxout(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (2, -1)).amax(1)


def maxout(shape: Shape, classes: int) -> nn.Module:
    return small_cnn(classes, Maxout)


class Quadratic(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 0.125 * x**2 + 0.5 * x


def polynomial(shape: Shape, classes: int) -> nn.Module:
    """Only sums and products, as inference under homomorphic encryption needs."""
    return small_cnn(classes, Quadratic)


class Prototypes(nn.Module):
    """A class scores by a Gaussian kernel around its prototype, which is flat far from it."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.embed = features(nn.LeakyReLU).append(nn.Linear(64, 16))
        self.prototypes = nn.Parameter(0.5 * torch.randn(classes, 16))

    def forward(self, x: Tensor) -> Tensor:
        distances = (self.embed(x)[:, None] - self.prototypes).square().mean(2)
        return 10 * torch.exp(-distances)


class Ensemble(nn.Module):
    """The logarithm of the members' mean softmax."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        activations = (nn.ReLU, nn.PReLU, nn.Softplus)
        self.members = nn.ModuleList(small_cnn(classes, each, width=8) for each in activations)

    def forward(self, x: Tensor) -> Tensor:
        probabilities = torch.stack([member(x).softmax(1) for member in self.members])
        return probabilities.mean(0).clamp_min(1e-12).log()


class NeuralODE(nn.Module):
    """Integrates a learned vector field by four midpoint steps."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.embed = features(nn.Softsign)
        self.field = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
        self.head = nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        state = self.embed(x)
        for _ in range(4):
            state = state + self.field(state + self.field(state) / 8) / 4
        return self.head(state)
