"""Runs each job of a round exactly once, whoever runs it and however often the run restarts.

The search is a deterministic function of its rounds' outcomes. To resume, it simply starts again,
and the outcomes that the store holds are not computed a second time.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.execution.progress import Progress
from jostle.execution.ranks import Ranks
from jostle.models.classifier import Passes
from jostle.results.store import EXAMPLES, Store, Table

_SAVE_EVERY = 10.0  # seconds
_SEGMENT_BYTES = 32 << 20
_SPENT = "spent"  # a segment's forward passes, backward passes and seconds

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Round:
    """`work(jobs, batch_size)` yields tables whose `job` column holds some of `jobs`.

    `key` names everything that the outcome depends on, and `cost` bounds one job's passes. An
    `essential` round runs to its end whatever the limits say.
    """

    stage: str
    key: str
    count: int
    cost: int
    work: Callable[[Tensor, int], Iterator[Table]]
    essential: bool = False


@dataclass(frozen=True)
class Limits:
    deadline: float = math.inf
    """On the monotonic clock."""
    passes: float = math.inf


class _TimeIsUp(BaseException):
    """Like an interrupt, it must pass through whatever catches a model's faults."""


class Dispatcher:
    def __init__(
        self,
        store: Store,
        passes: Passes,
        batch_size: int,
        ranks: Ranks,
        limits: Limits,
        progress: Progress,
    ) -> None:
        self.store, self.batch_size, self.progress = store, batch_size, progress
        self._passes, self._ranks, self._limits = passes, ranks, limits
        self.segments: list[str] = []
        """The `segment` column of an outcome counts in this list."""
        self.spent, self.seconds = Passes(), 0.0
        self.stopped_by: str | None = None
        self._stored: dict[str, list[str]] = defaultdict(list)
        for name in ranks.gather(store.names())[0]:
            self._stored[name.rpartition("-")[0]].append(name)
        self._deadline = math.inf
        self._booked, self._booked_at, self._shown = Passes(), time.monotonic(), 0

    def run(self, round_: Round) -> Table:
        """The outcomes in the order of the jobs. Some are missing if `stopped_by` is now set."""
        tables = [self._open(name) for name in self._stored.pop(round_.key, [])]
        while len(pending := _missing(round_.count, tables)) and not self.stopped_by:
            if not round_.essential:
                left = self._limits.passes - self.spent.forward - self.spent.backward
                pending = pending[: int(max(0, min(len(pending), left / round_.cost)))]
            if not len(pending):
                self.stopped_by = "pass budget"
                break
            names: list[str] = []
            with self._ranks.together():
                in_time = self._work(round_, pending[self._ranks.index :: self._ranks.count], names)
            for their_names, they_finished in self._ranks.gather((names, in_time)):
                tables += map(self._open, their_names)
                self.stopped_by = self.stopped_by if they_finished else "time limit"
        if not tables:
            return {"job": torch.zeros(0, dtype=torch.int64)}
        joined = _join(tables)
        order = joined["job"].argsort()
        return {name: column[order] for name, column in joined.items()}

    def left_over(self, but: str) -> Iterator[Table]:
        """The stored segments that no round has asked for, but those whose keys begin so."""
        for key in [key for key in self._stored if not key.startswith(but)]:
            yield from map(self._open, self._stored.pop(key))

    def tick(self) -> None:
        """Called before each pass through the model."""
        passes = self._passes.forward + self._passes.backward
        self.progress.advance(passes - self._shown)
        self._shown = passes
        if time.monotonic() > self._deadline:
            raise _TimeIsUp

    def fit(self, work: Callable[[int], _Found], rows: int) -> _Found:
        """Run `work(batch_size)` on up to `rows` rows outside any round, in a size that fits."""
        while True:
            try:
                return work(self.batch_size)
            except torch.OutOfMemoryError:
                self._shrink_batch(rows)

    def _shrink_batch(self, rows: int) -> None:
        """Halve the batch size after work on `rows` rows ran out of memory."""
        if min(self.batch_size, rows) == 1:
            raise InputError(
                "The device ran out of memory on a single sample. Free it, or use a larger device, "
                "smaller inputs or the CPU."
            )
        self.batch_size = min(self.batch_size, rows) // 2

    def _work(self, round_: Round, jobs: Tensor, names: list[str]) -> bool:
        """Run this rank's jobs and list their segments in `names`. False if time ran out."""
        self.progress.begin(round_.stage, len(jobs) * round_.cost)
        self._deadline = math.inf if round_.essential else self._limits.deadline
        unsaved: list[Table] = []
        try:
            for table in self._within_memory(round_, jobs):
                unsaved.append({name: column.cpu() for name, column in table.items()})
                size = sum(table[EXAMPLES].nbytes for table in unsaved if EXAMPLES in table)
                if size > _SEGMENT_BYTES or time.monotonic() - self._booked_at > _SAVE_EVERY:
                    names.append(self._save(round_, unsaved))
        except _TimeIsUp:
            return False
        finally:
            self._deadline = math.inf
            if unsaved:
                names.append(self._save(round_, unsaved))
        return True

    def _within_memory(self, round_: Round, jobs: Tensor) -> Iterator[Table]:
        done = torch.zeros(round_.count, dtype=torch.bool)
        while len(jobs := jobs[~done[jobs]]):
            try:
                for table in round_.work(jobs, self.batch_size):
                    done[table["job"].cpu()] = True
                    yield table
            except torch.OutOfMemoryError:
                self._shrink_batch(len(jobs))

    def _save(self, round_: Round, unsaved: list[Table]) -> str:
        now, passes, booked = time.monotonic(), self._passes, self._booked
        seconds = (now - self._booked_at) / self._ranks.count
        spent = [passes.forward - booked.forward, passes.backward - booked.backward, seconds]
        table = _join(unsaved) | {_SPENT: torch.tensor(spent, dtype=torch.float64)}
        unsaved.clear()
        self._booked, self._booked_at = Passes(passes.forward, passes.backward), now
        return self.store.add(round_.key, table)

    def _open(self, name: str) -> Table:
        table = self.store.table(name)
        forward, backward, seconds = table.pop(_SPENT).tolist()
        self.spent.forward += int(forward)
        self.spent.backward += int(backward)
        self.seconds += seconds
        if "broken" in table:
            table["segment"] = torch.full_like(table["job"], len(self.segments))
            table["row"] = table["broken"].cumsum(0) - 1
            self.segments.append(name)
        return table


def _missing(count: int, tables: list[Table]) -> Tensor:
    missing = torch.ones(count, dtype=torch.bool)
    for table in tables:
        missing[table["job"]] = False
    return missing.nonzero()[:, 0]


def _join(tables: list[Table]) -> Table:
    return {name: torch.cat([table[name] for table in tables]) for name in tables[0]}
