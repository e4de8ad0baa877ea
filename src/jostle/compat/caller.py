"""Refuse, before the attack, what RobustBench's `benchmark` would get wrong after it."""

import inspect
from collections.abc import Sequence

from jostle.errors import InputError


def check_benchmark(departures: Sequence[str], with_state: bool) -> None:
    """`benchmark` does not tell its adversary what it will do next, so this looks at its frame."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "robustbench.eval":
        frame = frame.f_back
    if frame is None:
        return
    reader = frame.f_globals.get("EvaluationState")
    if with_state and reader and reader.__module__.partition(".")[0] != "jostle":
        raise InputError(
            "RobustBench would read aa_state_path as the original's JSON after the attack, and "
            "fail. Call jostle.compat.replace_autoattack() first, which replaces that reader too."
        )
    if departures and frame.f_locals.get("to_disk"):
        raise InputError(
            "With to_disk, RobustBench records the figure as that of standard AutoAttack, but "
            f"here {'; '.join(departures)}. Undo that, or leave out to_disk."
        )
