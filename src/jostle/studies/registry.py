"""The studies by name, with their flags. A study's module is imported only when it runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Definition(NamedTuple):
    summary: str
    function: str
    """As module:name within this package. It takes a `Study` and gives an `Outcome`."""
    flags: Mapping[str, Any]
    """The flags that the study takes, with their defaults."""


REQUIRED = ("model", "train_data", "data", "target")
"""The flags that the user must give to any study that takes them."""

_DATA = dict.fromkeys(
    ("data", "limit", "layout", "size", "resize", "channels", "classes", "batch_size", "device")
)
_MODEL = _DATA | dict.fromkeys(("model", "checkpoint", "mean", "std", "bounds"))
_ATTACK: dict[str, Any] = {"eps": 8 / 255, "steps": (7,), "seeds": 5}
_RGD = _MODEL | _ATTACK | {"tune_data": None, "tune_limit": 1000}
_TRAINING = {"train_data": None, "architecture": "cnn,resnet,wide_resnet", "epochs": 30}
_TMIFPE = _MODEL | {"eps": 8 / 255, "norm": "Linf", "steps": (100,)}
_LOSSES = _TMIFPE | {"seeds": 1, "schedule": "cosine", "autoattack_limit": None}

STUDIES = {
    "rgd-rules": Definition("the update rules, each at its best step size", "rgd_rules:run", _RGD),
    "rgd-steps": Definition(
        "accuracy, boundary share and movement at each step", "rgd_steps:run", _RGD
    ),
    "rgd-starts": Definition("a zero start against a random one", "rgd_rules:run_starts", _RGD),
    "rgd-sweeps": Definition(
        "the rules at other radii and numbers of steps",
        "rgd_rules:run_sweeps",
        _RGD | {"steps": (5, 10, 20)},
    ),
    "rgd-apgd": Definition(
        "APGD with and without two opening RGD steps",
        "rgd_rules:run_apgd",
        _RGD | {"eps": 16 / 255, "steps": (100,)},
    ),
    "rgd-bound": Definition("Theorem 1's bound beside the real gain", "rgd_bound:run", _ATTACK),
    "training": Definition(
        "adversarial training with RGD against PGD",
        "training:run",
        _DATA | _ATTACK | _TRAINING | {"steps": (5, 10)},
    ),
    "transfer": Definition(
        "how the rules' examples carry over to other models",
        "transfer:run",
        _RGD | {"target": None, "steps": (10,)},
    ),
    "tmifpe-losses": Definition("the losses, untargeted", "tmifpe_losses:run", _LOSSES),
    "tmifpe-targeted": Definition(
        "the losses, against each rival class", "tmifpe_losses:run_targeted", _LOSSES
    ),
    "tmifpe-scale": Definition(
        "the bounds on t*, and its values on a model", "tmifpe_scale:run", _MODEL
    ),
    "tmifpe-bound": Definition(
        "the error bound in four scenarios and three precisions", "tmifpe_scale:run_bound", {}
    ),
    "tmifpe-error": Definition(
        "16- and 32-bit gradients against 64-bit ones",
        "tmifpe_error:run",
        _TMIFPE | {"steps": (10,)},
    ),
}
