"""The one loop that every attack runs in: finished jobs leave the batch, waiting jobs enter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from jostle.devices import send
from jostle.engine.early_stopping import EarlyStopping
from jostle.engine.jobs import Findings, Task
from jostle.engine.probe import Probe
from jostle.engine.queries import Asking, answer_together
from jostle.models.gradients import Gradients, Objective
from jostle.rows import Pool, Rows, concat, take
from jostle.threat import Norm

State = TypeVar("State")

_SPEED_UP = 4.0  # how much more a job may gain in its last quarter than in the one before


class Method(ABC, Generic[State]):
    """An attack as the engine sees it. Its state is a dataclass with one row per job."""

    @abstractmethod
    def _length(self) -> int:
        """How many times `_step` is called on a job."""

    @abstractmethod
    def _begin(self, task: Task) -> State: ...

    @abstractmethod
    def _step(self, task: Task, state: State, step: Tensor, probe: Probe) -> Asking[State]:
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
    halfway: Tensor
    """All its margins after half of the steps."""
    running: Tensor
    """A job may go on for a few steps after its end. What it sees then does not count."""

    def __len__(self) -> int:
        return len(self.age)


class Queue:
    """The jobs of one attack, by their `numbers` on the host. `load` builds them on demand."""

    def __init__(
        self,
        method: Method[Any],
        numbers: Tensor,
        load: Callable[[Tensor], Task],
        gradients: Gradients,
    ) -> None:
        self._method, self._load, self._gradients = method, load, gradients
        self._stopping = EarlyStopping(int(numbers.max()) + 1 if len(numbers) else 0)
        self.waiting = numbers
        self.running: _Batch | None = None

    def admit(self, room: int) -> int:
        """Start as many waiting jobs as there is `room` for. Returns the room that is left."""
        jobs, self.waiting = self.waiting[:room], self.waiting[room:]
        if len(jobs):
            task = self._load(jobs)
            step, age = torch.zeros_like(task.labels), torch.zeros_like(jobs)
            found, state = Findings.blank(jobs, task), self._method._begin(task)
            fresh = _Batch(task, found, step, age, state, found.all_margins(), step == 0)
            self.running = concat([self.running, fresh]) if self.running else fresh
        return room - len(jobs)

    def step(self) -> Asking[_Batch | None]:
        """One step of every running job. Returns those that end with it."""
        method, batch = self._method, self.running
        assert batch is not None
        task, findings, probe = batch.task, batch.findings, self._probe(batch)
        findings.steps = findings.steps + probe.running
        batch.state = yield from method._step(task, batch.state, batch.step, probe)
        batch.step, batch.age = batch.step + 1, batch.age + 1
        if task.gives_up:
            _give_up(batch, method._length())
        if task.ends_below is not None:
            batch.running = batch.running & ~(findings.margin < task.ends_below)
            self._stopping.post(findings.job, ~batch.running)
        done = (batch.age >= method._length()) | self._stopping.has_ended(findings.job)
        if not done.any():
            return None
        self.running = None if done.all() else _rows(batch, ~done)
        return _rows(replace(batch, state=method._unread(batch.state)), done)

    def close(self, ended: _Batch) -> Asking[Findings]:
        """Read the last point of each job that has neither succeeded nor given up."""
        if ended.task.keep == "last":
            return replace(ended.findings, point=ended.state)
        # On a GPU, this may include jobs that have ended. `running` keeps their findings.
        due = ~self._stopping.has_ended(ended.findings.job) & (ended.state is not None)
        if not due.any():
            return ended.findings
        unread = _rows(ended, due)
        yield from self._probe(unread).logits(unread.state)
        return concat([_rows(ended.findings, ~due), unread.findings])

    def _probe(self, batch: _Batch) -> Probe:
        loss = self._method._objective(batch.task) if batch.task.keep == "loss" else None
        return Probe(self._gradients, batch.task, batch.findings, batch.age, batch.running, loss)


def run_jobs(queues: Sequence[Queue], batch_size: int) -> Iterator[tuple[int, Findings]]:
    """Run the jobs of all queues in one batch. No step makes the host wait for the device.

    Findings come in any order, in full batches where they can, with the position of their queue.
    """
    ended = [Pool[_Batch](batch_size) for _ in queues]
    while True:
        room = batch_size - sum(len(queue.running or ()) for queue in queues)
        for queue in queues:
            room = queue.admit(room)
        if not (busy := [number for number, queue in enumerate(queues) if queue.running]):
            return
        steps = answer_together([queues[number].step() for number in busy])
        for number, batch in zip(busy, steps, strict=True):
            queue, full = queues[number], list(ended[number].add(batch)) if batch else []
            if not (queue.running or len(queue.waiting)):
                full += ended[number].rest()
            for part in full:
                yield number, answer_together([queue.close(part)])[0]


def _give_up(batch: _Batch, length: int) -> None:
    """End the jobs that even several times their last quarter's progress would not bring to 0."""
    if (halfway := batch.age == length // 2).any():
        margins = batch.findings.all_margins()
        batch.halfway = margins.where(send(halfway[:, None], margins.device), batch.halfway)
    if (due := batch.age == 3 * length // 4).any():
        margins = batch.findings.all_margins()
        hopeless = (margins > _SPEED_UP * (batch.halfway - margins)).all(1)
        batch.running = batch.running & ~(hopeless & send(due, margins.device))


def _rows(table: Rows, chosen: Tensor) -> Rows:
    return table if chosen.all() else take(table, chosen.nonzero()[:, 0])
