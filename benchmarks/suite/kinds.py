"""The kinds of model, and the draw that deals them into groups and gives each its norm."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from benchmarks.suite.networks import continuous, convolutional, discrete, sequential
from benchmarks.suite.networks.layers import Shape

GROUPS = ("tuning", "held-out", "reserve")
NORMS = ("Linf", "L2", "L1")
DEEP = "deep-resnet"
"""Always in the last group, so that this has a deep model."""


@dataclass(frozen=True)
class Kind:
    network: Callable[[Shape, int], nn.Module]
    deploy: Callable[[nn.Module], nn.Module] = lambda model: model

    def build(self, shape: Shape, classes: int) -> nn.Module:
        model = self.network(shape, classes).eval()
        model(torch.zeros(1, *shape))  # gives the lazy layers their size
        return model


KINDS = {
    "convnext": Kind(convolutional.convnext),
    "deep-resnet": Kind(convolutional.deep_resnet),
    "early-exit": Kind(discrete.EarlyExit),
    "ensemble": Kind(continuous.Ensemble),
    "feature-squeezing": Kind(discrete.feature_squeezing),
    "int4": Kind(discrete.int4),
    "lipschitz": Kind(continuous.lipschitz),
    "lstm": Kind(sequential.RowLSTM),
    "maxout": Kind(continuous.maxout),
    "mixer": Kind(sequential.mixer),
    "mobilenet": Kind(convolutional.mobilenet),
    "neural-ode": Kind(continuous.NeuralODE),
    "polynomial": Kind(continuous.polynomial),
    "prototypes": Kind(continuous.Prototypes),
    "silu-resnet": Kind(convolutional.silu_resnet),
    "spiking": Kind(discrete.Spiking),
    "torchscript": Kind(convolutional.elu_cnn, deploy=torch.jit.script),
    "vgg": Kind(convolutional.vgg),
    "vit": Kind(sequential.ViT),
}


def draw(group: str, seed: int) -> dict[str, str]:
    """The group's kinds, with their norms. Adding a kind changes the draw."""
    dealt = sorted(KINDS.keys() - {DEEP})
    order = random.Random(seed).sample(dealt, len(dealt))
    members = order[GROUPS.index(group) :: len(GROUPS)] + [DEEP] * (group == GROUPS[-1])
    return {name: NORMS[place % len(NORMS)] for place, name in enumerate(members)}
