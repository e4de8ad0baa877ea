"""The one loop that every attack runs in: finished jobs leave the batch, waiting jobs enter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from jostle.engine.jobs import Findings, Task
from jostle.engine.probe import Probe
from jostle.models.reader import Reader
from jostle.rows import concat, take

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
    task: Task
    findings: Findings
    step: Tensor
    state: Any

    def __len__(self) -> int:
        return len(self.step)


def run_jobs(
    method: Method[Any],
    count: int,
    load: Callable[[Tensor], Task],
    reader: Reader,
    batch_size: int,
    read_last: bool = True,
) -> Iterator[Findings]:
    """Run jobs 0 to `count` − 1, which `load` builds on demand. Findings come in any order."""
    closing: list[_Batch] = []  # finished but for one forward pass, which waits for a full batch
    for finished in _step_all(method, count, load, reader, batch_size):
        last = method._unread(finished.state)
        if last is not None:
            finished.findings.last_point, finished.state = last, None
        if last is None or not read_last:
            yield finished.findings
            continue
        succeeded, rest = _split(finished, _succeeded(finished))
        if succeeded:
            yield succeeded.findings
        if rest:
            closing.append(rest)
        if sum(map(len, closing)) >= batch_size:
            waiting = concat(closing)
            yield _read_last(take(waiting, slice(batch_size)), reader)
            closing = [take(waiting, slice(batch_size, None))] if len(waiting) > batch_size else []
    if closing:
        yield _read_last(concat(closing), reader)


def in_batches(found: Iterator[Findings], size: int) -> Iterator[Findings]:
    """Jobs finish in dribs and drabs, and checking them is faster in fuller batches."""
    waiting: list[Findings] = []
    for findings in found:
        waiting.append(findings)
        if sum(len(part.job) for part in waiting) >= size:
            ready = concat(waiting)
            yield take(ready, slice(size))
            waiting = [take(ready, slice(size, None))]
    if any(len(part.job) for part in waiting):
        yield concat(waiting)


def _step_all(
    method: Method[Any], count: int, load: Callable[[Tensor], Task], reader: Reader, size: int
) -> Iterator[_Batch]:
    batch: _Batch | None = None
    started = 0
    while batch or started < count:
        room = min(size - len(batch or ()), count - started)
        if room:
            jobs = torch.arange(started, started + room)
            fresh = _begin(method, jobs, load(jobs))
            batch = concat([batch, fresh]) if batch else fresh
            started += room
        assert batch is not None
        probe = Probe(reader, batch.task, batch.findings)
        batch.state = method._step(batch.task, batch.state, batch.step, probe)
        batch.step = batch.step + 1
        finished, batch = _split(batch, (batch.step >= method._length()) | _succeeded(batch))
        if finished:
            yield finished


def _begin(method: Method[Any], jobs: Tensor, task: Task) -> _Batch:
    findings = Findings.blank(jobs.to(task.labels.device), task)
    return _Batch(task, findings, torch.zeros_like(task.labels), method._begin(task))


def _succeeded(batch: _Batch) -> Tensor:
    enough = batch.task.enough
    return batch.findings.margin < (-torch.inf if enough is None else enough)


def _split(batch: _Batch, chosen: Tensor) -> tuple[_Batch | None, _Batch | None]:
    count = int(chosen.sum())
    if count in (0, len(batch)):
        return (batch, None) if count else (None, batch)
    return take(batch, chosen.nonzero()[:, 0]), take(batch, (~chosen).nonzero()[:, 0])


def _read_last(batch: _Batch, reader: Reader) -> Findings:
    Probe(reader, batch.task, batch.findings).logits(batch.findings.last_point)
    return batch.findings
