"""Runs any attack's jobs in full batches, and notes what they see."""

from jostle.engine.jobs import Findings, Task
from jostle.engine.loop import Method, in_batches, run_jobs
from jostle.engine.probe import Probe

__all__ = ["Findings", "Method", "Probe", "Task", "in_batches", "run_jobs"]
