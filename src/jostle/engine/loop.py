"""The one loop that every attack runs in: finished jobs leave the batch, waiting jobs enter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from jostle.engine.jobs import Findings, Task
from jostle.engine.lookout import Lookout
from jostle.engine.probe import Probe
from jostle.models.reader import Reader
from jostle.rows import Pool, Rows, concat, take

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


@dataclass
class _Batch:
    """The host counts the steps too, in `age`, so that it knows who is done without asking."""

    task: Task
    findings: Findings
    step: Tensor
    age: Tensor
    state: Any

    def __len__(self) -> int:
        return len(self.age)


def run_jobs(
    method: Method[Any],
    count: int,
    load: Callable[[Tensor], Task],
    reader: Reader,
    batch_size: int,
) -> Iterator[Findings]:
    """Run jobs 0 to `count` − 1, which `load` builds on demand and in order.

    Findings come in any order. The host never waits for the device.
    """
    lookout, unread = Lookout(count), Pool[_Batch](batch_size)
    for finished, has_last in _step_all(method, count, load, reader, batch_size, lookout):
        due = ~lookout.has_seen(finished.findings.job) & (has_last and finished.task.keeps_best)
        if not due.all():
            yield _rows(finished.findings, ~due)
        if due.any():
            for full in unread.add(_rows(finished, due)):
                yield _read_last(full, reader)
    for rest in unread.rest():
        yield _read_last(rest, reader)


def in_batches(found: Iterator[Findings], size: int) -> Iterator[Findings]:
    """Jobs finish in dribs and drabs, and checking them is faster in fuller batches."""
    pool = Pool[Findings](size)
    for findings in found:
        yield from pool.add(findings)
    yield from pool.rest()


def _step_all(
    method: Method[Any],
    count: int,
    load: Callable[[Tensor], Task],
    reader: Reader,
    size: int,
    lookout: Lookout,
) -> Iterator[tuple[_Batch, bool]]:
    """The jobs that end, without their state, and whether their last point is still unread."""
    batch: _Batch | None = None
    started = 0
    while batch or started < count:
        room = min(size - len(batch or ()), count - started)
        if room:
            batch = _joined_by(batch, method, torch.arange(started, started + room), load)
            started += room
        assert batch is not None
        _step(method, batch, reader, lookout)
        done = (batch.age >= method._length()) | lookout.has_seen(batch.findings.job)
        if done.any():
            last = method._unread(batch.state)
            findings = batch.findings if last is None else replace(batch.findings, last_point=last)
            finished = _rows(replace(batch, findings=findings, state=None), done)
            batch = None if done.all() else _rows(batch, ~done)
            yield finished, last is not None


def _joined_by(
    batch: _Batch | None, method: Method[Any], jobs: Tensor, load: Callable[[Tensor], Task]
) -> _Batch:
    task = load(jobs)
    step, age = torch.zeros_like(task.labels), torch.zeros_like(jobs)
    fresh = _Batch(task, Findings.blank(jobs, task), step, age, method._begin(task))
    return concat([batch, fresh]) if batch else fresh


def _step(method: Method[Any], batch: _Batch, reader: Reader, lookout: Lookout) -> None:
    task, findings = batch.task, batch.findings
    batch.state = method._step(task, batch.state, batch.step, Probe(reader, task, findings))
    batch.step, batch.age = batch.step + 1, batch.age + 1
    if task.enough is not None:
        lookout.post(findings.job, findings.margin < task.enough)


def _rows(table: Rows, chosen: Tensor) -> Rows:
    return table if chosen.all() else take(table, chosen.nonzero()[:, 0])


def _read_last(batch: _Batch, reader: Reader) -> Findings:
    Probe(reader, batch.task, batch.findings).logits(batch.findings.last_point)
    return batch.findings
