"""Runs any attack's jobs in full batches, and checks the examples that they find."""

from jostle.engine.annotations import Annotations
from jostle.engine.checker import Checker
from jostle.engine.jobs import Findings, Jobs, Task
from jostle.engine.loop import Method
from jostle.engine.outcomes import Outcomes
from jostle.engine.probe import Probe
from jostle.engine.queries import Asking
from jostle.engine.runner import Runner

__all__ = [
    "Annotations",
    "Asking",
    "Checker",
    "Findings",
    "Jobs",
    "Method",
    "Outcomes",
    "Probe",
    "Runner",
    "Task",
]
