"""Other libraries' interfaces, on jostle's engine."""

from jostle.compat.autoattack import AutoAttack
from jostle.compat.leaderboard import leaderboard_entry
from jostle.compat.robustbench import replace_autoattack

__all__ = ["AutoAttack", "leaderboard_entry", "replace_autoattack"]
