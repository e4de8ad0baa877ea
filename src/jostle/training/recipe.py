"""The settings of a training run, checked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

import torch

from jostle.attacks.base import CallableAttack
from jostle.errors import InputError, require_choice, require_count, require_positive
from jostle.threat import parse_norm
from jostle.threat.arguments import read_bounds
from jostle.training.methods import require_beta

_WARM_UP = 0.1
_MOST_HELD_OUT = 1000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The arguments of `train`. Studies name their folders after its `repr`."""

    attack: CallableAttack[Any]
    eps: float
    norm: str = "Linf"
    bounds: tuple[float, float] = (0.0, 1.0)
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    epochs: int = 30
    batch_size: int = 128
    lr: float = 0.1
    weight_decay: float = 5e-4
    augment: str | None = None
    held_out: int | None = None
    bfloat16: bool = False
    seed: int = 0
    trades: float | None = None
    ema: float | None = None

    def __post_init__(self) -> None:
        require_positive("lr", self.lr)
        require_count("epochs", self.epochs)
        require_count("batch_size", self.batch_size)
        if self.augment is not None:
            require_choice("augment", self.augment, ("crop-flip", "crop", "none"))
        if self.trades is not None:
            require_beta(self.trades)
        if self.ema is not None and not (isinstance(self.ema, Real) and 0 < self.ema < 1):
            raise InputError(
                f"ema is a decay between 0 and 1, such as 0.995, and cannot be {self.ema!r}."
            )
        for name in ("eps", "weight_decay"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise InputError(f"{name} must be one number, 0 or above, not {value!r}.")

    def fitted_to(self, shape: tuple[int, ...], ranks: int) -> Self:
        """Fill in the defaults that depend on the data, and give each setting one spelling."""
        tenth = max(1, min(_MOST_HELD_OUT, shape[0] // 10))
        require_count("held_out", held_out := tenth if self.held_out is None else self.held_out)
        # Grey images are mostly digits and letters, which a mirror changes.
        usual = "none" if len(shape) != 4 else "crop-flip" if shape[1] == 3 else "crop"
        if self.augment not in (None, "none") and len(shape) != 4:
            raise InputError(
                f"Inputs of shape {shape[1:]} are not images, and cannot be cropped. Set augment "
                "to none."
            )
        if held_out + self.batch_size > shape[0]:
            raise InputError(
                f"{shape[0]} samples are too few to hold out {held_out} and fill a batch of "
                f"{self.batch_size}. Lower held_out or batch_size."
            )
        if self.batch_size % ranks or self.batch_size < 2 * ranks:
            raise InputError(
                f"batch_size is {self.batch_size}, but each process needs an equal share of at "
                f"least 2 samples. Choose one of {2 * ranks}, {3 * ranks}, {4 * ranks}, ..."
            )
        return replace(
            self,
            eps=float(self.eps),
            norm=str(parse_norm(self.norm)),
            bounds=read_bounds(self.bounds),
            mean=_listed(self.mean),
            std=_listed(self.std),
            lr=float(self.lr),
            weight_decay=float(self.weight_decay),
            augment=self.augment or usual,
            held_out=held_out,
            trades=self.trades and float(self.trades),
            ema=self.ema and float(self.ema),
        )

    def lr_at(self, step: int, steps: int) -> float:
        """The learning rate rises in a line for a tenth of the steps, then falls on a cosine."""
        done = (step + 0.5) / steps
        if done < _WARM_UP:
            return self.lr * done / _WARM_UP
        return self.lr * (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2

    def described(self) -> dict[str, str]:
        """Each setting by name, with the attack's own arguments one by one."""
        attack: Any = self.attack
        settings = {field.name: str(getattr(self, field.name)) for field in fields(self)}
        settings["attack"] = type(attack).__name__
        for field in (field for field in fields(attack) if field.repr):
            # A function's address changes from process to process.
            text = re.sub(r" at 0x[0-9a-fA-F]+", "", str(getattr(attack, field.name)))
            settings[f"the attack's {field.name}"] = text
        return settings


def _listed(values: float | Sequence[float] | None) -> list[float] | None:
    if values is None:
        return None
    return torch.as_tensor(values, dtype=torch.float64).flatten().tolist()
