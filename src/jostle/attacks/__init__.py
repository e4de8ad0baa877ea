"""Attacks to call directly: `attack(model, x, y, eps=8/255)` returns the perturbed inputs."""

from jostle.attacks.apgd import APGD, apgd_rgd
from jostle.attacks.composed import Attack
from jostle.attacks.fab import FAB
from jostle.attacks.presets import pgd, raw_pgd, rgd, tmifpe_multi_targeted, tmifpe_pgd
from jostle.attacks.square import Square

__all__ = [
    "APGD",
    "FAB",
    "Attack",
    "Square",
    "apgd_rgd",
    "pgd",
    "raw_pgd",
    "rgd",
    "tmifpe_multi_targeted",
    "tmifpe_pgd",
]
