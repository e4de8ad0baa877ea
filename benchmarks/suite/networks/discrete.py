"""Networks that round, fire or branch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.suite.networks.layers import Shape, features, head, patches, small_cnn


def straight_through_round(x: Tensor) -> Tensor:
    return x + (x.round() - x).detach()


class QuantizedReLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return straight_through_round((4 * x).clamp(0, 15)) / 4


class QuantizedWeight(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        scale = weight.detach().abs().max() / 7
        return straight_through_round(weight / scale) * scale


def int4(shape: Shape, classes: int) -> nn.Module:
    """Fake quantisation of weights and activations, as in quantisation-aware training."""
    model = small_cnn(classes, QuantizedReLU)
    model(torch.zeros(1, *shape))  # a lazy layer has no weight to parametrize yet
    for layer in model:
        if hasattr(layer, "weight"):
            nn.utils.parametrize.register_parametrization(layer, "weight", QuantizedWeight())
    return model


class Squeezer(nn.Module):
    """A median over three neighbours, then 3 bits. Only training sees through the rounding."""

    def forward(self, x: Tensor) -> Tensor:
        padded = F.pad(x, (1, 1, 0, 0), mode="replicate")
        left, right = padded[..., :-2], padded[..., 2:]
        median = torch.maximum(left.minimum(right), left.maximum(right).minimum(x))
        return (straight_through_round if self.training else torch.round)(7 * median) / 7


def feature_squeezing(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(Squeezer(), small_cnn(classes, nn.ReLU))


class Spike(torch.autograd.Function):
    """A step, with the fast sigmoid's slope as its surrogate gradient."""

    @staticmethod
    def forward(ctx, excess: Tensor) -> Tensor:
        ctx.save_for_backward(excess)
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def backward(ctx, gradient: Tensor) -> Tensor:
        (excess,) = ctx.saved_tensors
        return gradient / (1 + 2 * excess.abs()) ** 2


class LeakyIntegrateAndFire(nn.Module):
    """From currents to spikes, both with time as the second axis."""

    def forward(self, currents: Tensor) -> Tensor:
        potential, spikes = torch.zeros_like(currents[:, 0]), []
        for current in currents.unbind(1):
            potential = 0.8 * potential + current
            spikes.append(Spike.apply(potential - 1))
            potential = potential - spikes[-1].detach()
        return torch.stack(spikes, 1)


class Spiking(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.encode = nn.Sequential(patches(shape, 12, 7), nn.BatchNorm2d(12), nn.Flatten())
        self.layers = nn.Sequential(
            LeakyIntegrateAndFire(), nn.LazyLinear(96), LeakyIntegrateAndFire(),
            nn.Linear(96, classes),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.encode(x)[:, None].expand(-1, 4, -1)).sum(1)


class EarlyExit(nn.Module):
    """Answers from the first layer where that is confident."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        layers = features(nn.ReLU)
        self.stem, self.early = layers[:2], head(classes)
        self.late = nn.Sequential(layers[2:], nn.LazyLinear(classes))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.stem(x)
        early, late = self.early(hidden), self.late(hidden)
        # Training picks an exit at random, so that both learn from every kind of sample.
        confidence = torch.rand_like(early[:, 0]) if self.training else early.softmax(1).amax(1)
        return torch.where(confidence[:, None] > 0.6, early, late)
