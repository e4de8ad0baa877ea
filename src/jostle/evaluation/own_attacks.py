"""Read the attacks and the examples that a user brings to an evaluation."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.attacks import Attack
from jostle.attacks.base import CallableAttack
from jostle.data.samples import Samples
from jostle.errors import InputError

_PEERS = {
    "torchattacks": "lambda model, x, y: torchattacks.PGD(model, eps=eps)(x, y)",
    "foolbox": "lambda model, x, y: attack(PyTorchModel(model, (0, 1)), x, y, epsilons=eps)[1]",
}


@dataclass(frozen=True)
class OwnAttack:
    """An attack that the user gave, under the name by which the result credits it."""

    name: str
    attack: CallableAttack[Any] | Callable[[Any, Tensor, Tensor], Any]

    @property
    def settings(self) -> str | None:
        """All that the attack depends on, or None if it holds code that may have changed."""
        return repr(self.attack) if _is_built_in(self.attack) else None


def read_attacks(attacks: Any) -> tuple[OwnAttack, ...]:
    """Check and name one attack, a list of them, or a dict by name."""
    if not isinstance(attacks, Mapping):
        listed, attacks = attacks if isinstance(attacks, list | tuple) else [attacks], {}
        for attack in listed:
            name = _name_of(attack)
            names = (
                f"{name} {number}" if number > 1 else name for number in range(1, len(listed) + 1)
            )
            attacks[next(free for free in names if free not in attacks)] = attack
    for name, attack in attacks.items():
        if not isinstance(name, str) or not name:
            raise InputError(f"The names of attacks must be text, not {name!r}.")
        _require_attack(attack)
    return tuple(OwnAttack(name, attack) for name, attack in attacks.items())


def read_examples(examples: Any, data: Samples) -> Tensor:
    if not isinstance(examples, Tensor | np.ndarray):
        raise InputError(f"examples must be a tensor or an array, not a {type(examples).__name__}.")
    return as_candidates("examples has", examples, data.shape)


def as_candidates(source: str, values: Tensor | np.ndarray, shape: tuple[int, ...]) -> Tensor:
    if isinstance(values, np.ndarray):
        values = torch.as_tensor(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))
    if values.shape != tuple(shape) or not values.is_floating_point():
        raise InputError(
            f"{source} {values.dtype} of shape {tuple(values.shape)}. jostle needs floating point "
            f"of shape {tuple(shape)}: one perturbed input for each input, in the same order and "
            "units, and the input itself where there is none."
        )
    return values.detach()


def wants_targets(function: Callable[..., Any]) -> bool:
    """Whether a function names `targets` after its first three parameters."""
    return "targets" in list(_signature(function).parameters)[3:]


def _is_built_in(value: object) -> bool:
    """Whether a value consists of plain settings and of jostle's own parts."""
    if is_dataclass(value) and type(value).__module__.startswith("jostle."):
        return all(_is_built_in(getattr(value, field.name)) for field in fields(value))
    return isinstance(value, int | float | str | np.number | None)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(
        function.forward if isinstance(function, torch.nn.Module) else function
    )


def _require_attack(attack: Any) -> None:
    if isinstance(attack, CallableAttack):
        return
    if wrapped := _PEERS.get(type(attack).__module__.partition(".")[0]):
        raise InputError(f"Wrap {type(attack).__name__} in a function, such as {wrapped}")
    try:
        named = {"targets": None} if wants_targets(attack) else {}
        _signature(attack).bind("model", "x", "y", **named)
    except (TypeError, ValueError):
        raise InputError(
            "An attack must be one of jostle's, such as jostle.attacks.APGD() with the "
            f"parentheses, or a function (model, x, y) -> x_adv; got {attack!r}."
        ) from None


def _name_of(attack: Any) -> str:
    if isinstance(attack, Attack):
        return f"{_name_of(attack.update)} on {_name_of(attack.loss)}, {attack.steps} steps"
    if isinstance(attack, partial):
        return _name_of(attack.func)
    name = getattr(attack, "__name__", type(attack).__name__)
    return "function" if name == "<lambda>" else name.lstrip("_")
