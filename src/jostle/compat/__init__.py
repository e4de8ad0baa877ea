"""Other libraries' interfaces, on jostle's engine."""

from jostle.compat.autoattack import AutoAttack

__all__ = ["AutoAttack"]
