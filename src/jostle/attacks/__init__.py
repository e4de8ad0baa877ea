"""Attacks to call directly: `attack(model, x, y, eps=8/255)` returns the perturbed inputs."""

from jostle.attacks.composed import Attack
from jostle.attacks.presets import pgd, raw_pgd, rgd, tmifpe_multi_targeted, tmifpe_pgd

__all__ = ["Attack", "pgd", "raw_pgd", "rgd", "tmifpe_multi_targeted", "tmifpe_pgd"]
