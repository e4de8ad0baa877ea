"""An attack that differs must not pass for one that a folder has already run."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from jostle.runs.code_identity import describe


@dataclass(frozen=True, slots=True)
class Slotted:
    size: float


def attack_with(setting):
    return lambda model, x, y: (x, setting)


def inheriting(value):
    class Base:
        size = value

    class Rule(Base):
        pass

    return Rule()


def source_model(value):
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    nn.init.constant_(model[0].weight, value)
    return model


@pytest.mark.parametrize(
    "setting",
    [
        np.float32,
        np.int64,
        lambda value: np.full(3, value),
        lambda value: {value},
        lambda value: Path(f"{value}.pt"),
        lambda value: (torch.sign, torch.tanh)[value - 1],
        Slotted,
        inheriting,
        source_model,
    ],
)
def test_another_setting_makes_another_attack(setting):
    first, again, other = (describe(attack_with(setting(value))) for value in (1, 1, 2))
    assert first == again != other


def test_other_loggers_do_not_change_an_attack():
    attack = attack_with(logging.getLogger("mine"))
    before = describe(attack)
    logging.getLogger("a library that is imported later")
    assert describe(attack) == before


def test_a_name_may_be_bound_later():
    def attack(model, x, y):
        return later

    assert describe(attack)
    later = None
