"""Run RobustBench's `benchmark` on the drop-in."""

import sys
from dataclasses import dataclass
from os import PathLike
from types import ModuleType
from typing import Self

from torch import Tensor

from jostle.compat.autoattack import AutoAttack
from jostle.compat.state import UNBROKEN, StateFile
from jostle.errors import InputError


@dataclass(frozen=True)
class EvaluationState:
    """The part of the original's class that `benchmark` reads after a run with `aa_state_path`."""

    robust_flags: Tensor
    """Numbers and not booleans, since `benchmark` takes their mean."""

    @classmethod
    def from_disk(cls, path: str | PathLike[str]) -> Self:
        if (stored := StateFile(path).stored) is None:
            raise InputError(f"{path} holds no run. Give the state_path of one.")
        return cls((stored.broken_in == UNBROKEN).double())


def replace_autoattack() -> None:
    """Make `import autoattack` give jostle's drop-in, for the rest of this process.

    Call it before you import RobustBench, which then needs no other AutoAttack. Its `benchmark`
    runs on the drop-in afterwards, also if it had been imported already.
    """
    package, state = ModuleType("autoattack"), ModuleType("autoattack.state")
    vars(package).update(AutoAttack=AutoAttack, state=state, __path__=[])
    vars(state).update(EvaluationState=EvaluationState)
    sys.modules.update({module.__name__: module for module in (package, state)})
    if benchmarking := sys.modules.get("robustbench.eval"):
        vars(benchmarking).update(AutoAttack=AutoAttack, EvaluationState=EvaluationState)
