"""Craft adversarial examples on some models, and test them on others."""

from jostle.transfer.adapted import Adapted
from jostle.transfer.matrix import Matrix, Rate
from jostle.transfer.measuring import measure

__all__ = ["Adapted", "Matrix", "Rate", "measure"]
