"""The parts that a `jostle.Attack` is composed of."""

from jostle.parts.losses import DLR, MIFPE, TMIFPE, CrossEntropy, Margin
from jostle.parts.schedules import Constant, Cosine, Linear
from jostle.parts.starts import Corner, Uniform, Zero
from jostle.parts.step import Step, Update
from jostle.parts.updates import RGD, HiddenSign, Momentum, RawPGD, ScaleFreeRGD, SignPGD

__all__ = [
    "DLR",
    "MIFPE",
    "RGD",
    "TMIFPE",
    "Constant",
    "Corner",
    "Cosine",
    "CrossEntropy",
    "HiddenSign",
    "Linear",
    "Margin",
    "Momentum",
    "RawPGD",
    "ScaleFreeRGD",
    "SignPGD",
    "Step",
    "Uniform",
    "Update",
    "Zero",
]
