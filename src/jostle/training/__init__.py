"""Adversarial training: `Adversary` for your own loop, `train` for a whole run, and models."""

from jostle.training.adversary import Adversary
from jostle.training.architectures import cnn, resnet, small_cnn, wide_resnet
from jostle.training.history import Epoch, History
from jostle.training.methods import fast_fgsm
from jostle.training.training import train

__all__ = [
    "Adversary",
    "Epoch",
    "History",
    "cnn",
    "fast_fgsm",
    "resnet",
    "small_cnn",
    "train",
    "wide_resnet",
]
