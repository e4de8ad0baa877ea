"""The one loop that every attack runs in: finished jobs leave the batch, waiting jobs enter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from jostle.engine.early_stopping import EarlyStopping
from jostle.engine.jobs import Findings, Task
from jostle.engine.probe import Probe
from jostle.models.extras import passing
from jostle.models.gradients import Gradients, Objective
from jostle.rows import Pool, Rows, concat, take
from jostle.threat import Norm

State = TypeVar("State")


class Method(ABC, Generic[State]):
    """An attack as the engine sees it. Its state is a dataclass with one row per job."""

    @abstractmethod
    def _length(self) -> int:
        """How many times `_step` is called on a job."""

    @abstractmethod
    def _begin(self, task: Task) -> State: ...

    @abstractmethod
    def _step(self, task: Task, state: State, step: Tensor, probe: Probe) -> State:
        """Read the model and move. `step` counts from 0, and rows differ in it."""

    def _unread(self, state: State) -> Tensor | None:
        """The allowed point that the last step moved to, if the model has not seen it yet."""
        return None

    def _objective(self, task: Task) -> Objective:
        """The loss, for an attack that can keep its point of highest loss."""
        raise NotImplementedError

    def _supports(self, norm: Norm) -> bool:
        return not norm.is_count

    def _needs_clean_logits(self) -> bool:
        return False


@dataclass
class _Batch:
    """The host counts the steps too, in `age`, so that it knows who is done without asking."""

    task: Task
    findings: Findings
    step: Tensor
    age: Tensor
    state: Any
    """Of a finished job, only the point that is still unread."""

    def __len__(self) -> int:
        return len(self.age)


def run_jobs(
    method: Method[Any],
    count: int,
    load: Callable[[Tensor], Task],
    gradients: Gradients,
    batch_size: int,
) -> Iterator[Findings]:
    """Run jobs 0 to `count` − 1, which `load` builds on demand and in order.

    Findings come in any order. The host never waits for the device.
    """
    stopping, unread = EarlyStopping(count), Pool[_Batch](batch_size)

    def read_last(batch: _Batch) -> Findings:
        with passing(batch.task.extras):
            _probe(method, batch, gradients).logits(batch.state)
        return batch.findings

    for finished in _step_all(method, count, load, gradients, batch_size, stopping):
        due = ~stopping.has_seen(finished.findings.job) & (finished.state is not None)
        if finished.task.keep == "last":
            yield replace(finished.findings, point=finished.state)
            continue
        if not due.all():
            yield _rows(finished.findings, ~due)
        if due.any():
            yield from map(read_last, unread.add(_rows(finished, due)))
    yield from map(read_last, unread.rest())


def _step_all(
    method: Method[Any],
    count: int,
    load: Callable[[Tensor], Task],
    gradients: Gradients,
    size: int,
    stopping: EarlyStopping,
) -> Iterator[_Batch]:
    """The jobs that end."""
    batch: _Batch | None = None
    started = 0
    while batch or started < count:
        room = min(size - len(batch or ()), count - started)
        if room:
            batch = _joined_by(batch, method, torch.arange(started, started + room), load)
            started += room
        assert batch is not None
        _step(method, batch, gradients, stopping)
        done = (batch.age >= method._length()) | stopping.has_seen(batch.findings.job)
        if done.any():
            finished = _rows(replace(batch, state=method._unread(batch.state)), done)
            batch = None if done.all() else _rows(batch, ~done)
            yield finished


def _joined_by(
    batch: _Batch | None, method: Method[Any], jobs: Tensor, load: Callable[[Tensor], Task]
) -> _Batch:
    task = load(jobs)
    step, age = torch.zeros_like(task.labels), torch.zeros_like(jobs)
    fresh = _Batch(task, Findings.blank(jobs, task), step, age, method._begin(task))
    return concat([batch, fresh]) if batch else fresh


def _step(
    method: Method[Any], batch: _Batch, gradients: Gradients, stopping: EarlyStopping
) -> None:
    task, findings = batch.task, batch.findings
    probe = _probe(method, batch, gradients)
    findings.steps = findings.steps + probe.running
    with passing(task.extras):
        batch.state = method._step(task, batch.state, batch.step, probe)
    batch.step, batch.age = batch.step + 1, batch.age + 1
    if task.ends_below is not None:
        stopping.post(findings.job, findings.margin < task.ends_below)


def _rows(table: Rows, chosen: Tensor) -> Rows:
    return table if chosen.all() else take(table, chosen.nonzero()[:, 0])


def _probe(method: Method[Any], batch: _Batch, gradients: Gradients) -> Probe:
    loss = method._objective(batch.task) if batch.task.keep == "loss" else None
    return Probe(gradients, batch.task, batch.findings, loss)
