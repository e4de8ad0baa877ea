"""Runs each job exactly once, whoever runs it and however often the run starts again.

An evaluation is a deterministic function of its jobs' outcomes. To resume it or to take it further,
it simply starts again, and the outcomes that the journal holds are not computed a second time.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from jostle.engine.driver import Driver
from jostle.models.classifier import Passes
from jostle.results.store import EXAMPLES, Table
from jostle.rows import concat, take
from jostle.runs.journal import Journal
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks

_SAVE_EVERY = 10.0  # seconds
_SEGMENT_BYTES = 32 << 20
_SHARE_OF_TIME = 0.5  # jobs start only if they should end in this share of the time that is left
_CUT_OFF = "cut-off"  # the kind of a segment that holds passes and no outcome

_Rows = TypeVar("_Rows")


@dataclass(frozen=True)
class Work(Generic[_Rows]):
    """Jobs that can run side by side.

    Attributes:
        stages: For each job, the name of its stage.
        kind, samples, variants: Together they name all that a job's outcome depends on.
        costs: The most passes that each job takes, or None for code whose cost is not known.
        run: From (job numbers, batch size) to batches of outcomes with their examples, if any.
            The jobs of one batch belong to one stage.
        rows: The dataclass of those outcomes. It has the fields `job` and `sample`.
        essential: Whether the jobs run to their end whatever the limits say.
    """

    stages: Sequence[str]
    kind: str
    samples: Tensor
    variants: Tensor | int
    costs: Tensor | int | None
    run: Callable[[Tensor, int], Iterator[tuple[_Rows, Tensor | None]]]
    rows: type[_Rows]
    essential: bool = False


@dataclass(frozen=True)
class Limits:
    """The `deadline` is on the monotonic clock, and `passes` count over all calls."""

    deadline: float = math.inf
    passes: float = math.inf


class _LimitReached(BaseException):
    """Like an interrupt, it must pass through whatever catches a model's faults."""


class Dispatcher:
    """Runs the jobs that the journal lacks, within the limits, and stores their outcomes."""

    def __init__(
        self,
        journal: Journal,
        passes: Passes,
        batch_size: int,
        ranks: Ranks,
        limits: Limits,
        progress: Progress,
    ) -> None:
        self.journal, self.driver, self.progress = journal, Driver(batch_size), progress
        self.limits, self._passes, self._ranks = limits, passes, ranks
        self.annotate: Callable[[Table], Table] = lambda table: table
        """May add entries to each batch of outcomes before it is stored."""
        self.spent, self.seconds = Passes(), 0.0
        """The work in the segments that were asked for so far, in this call or an earlier one."""
        self.stopped_by: str | None = None
        self._counted: set[int] = set()
        self._in_all = sum(segment.passes for segment in journal.segments)
        self._in_force, self._advanced = Limits(), False
        self._saved, self._saved_at, self._shown = Passes(), time.monotonic(), 0
        passes.before_each = self._tick

    def run(self, work: Work[_Rows]) -> _Rows | None:
        """Return the outcomes in the order of the jobs. Some are missing if `stopped_by` is set."""
        keys, order = self.journal.job_keys(work.samples, work.variants), self.journal.next_order
        tables = self.journal.earlier(work.kind, keys)
        costs = torch.as_tensor(1 if work.costs is None else work.costs).expand(len(keys))
        while len(jobs := _missing(len(keys), tables)) and (work.essential or not self.stopped_by):
            left = math.inf if work.essential else self._passes_left()
            if not len(jobs := jobs[costs[jobs].cumsum(0) <= left]):
                self.stopped_by = "pass budget"
                break
            names: list[str] = []
            with self._ranks.together():
                share = jobs[self._ranks.index :: self._ranks.count]
                self.progress.begin(work.stages[int(jobs[0])], int(costs[share].sum()))
                if not work.essential:
                    share = self._put_under_limits(
                        share, costs[share], left, work.costs is not None
                    )
                limit = self._do(work, share, keys, order, names)
            for their_names, their_limit in self._ranks.gather((names, limit)):
                for table in map(self.journal.open, their_names):
                    self._in_all += self.journal.segments[-1].passes
                    if len(table["job"]):
                        tables.append(table)
                self.stopped_by = self.stopped_by or their_limit
        if not tables:
            return None
        table = concat(tables)
        self.count(table["segment"].unique().tolist())
        table = take(table | {"sample": work.samples[table["job"]]}, table["job"].argsort())
        kind: Any = work.rows
        return kind(**{field.name: table[field.name] for field in fields(kind)})

    def count(self, segments: Iterable[int]) -> None:
        """Add the work of these segments to `spent`, unless it has been added."""
        for number in set(segments) - self._counted:
            forward, backward, seconds, calls = self.journal.segments[number].spent.tolist()
            self.spent.forward += int(forward)
            self.spent.backward += int(backward)
            self.spent.calls += int(calls)
            self.seconds += seconds
            self._counted.add(number)

    def _passes_left(self) -> float:
        """The trials that precede a call's first jobs are not stored yet, and count too."""
        unsaved = self._ranks.gather(self._passes.total - self._saved.total)
        return self.limits.passes - self._in_all - sum(unsaved)

    def _tick(self) -> None:
        self.progress.advance(self._passes.total - self._shown)
        self._shown = self._passes.total
        if time.monotonic() > self._in_force.deadline:
            raise _LimitReached("time limit")
        if self._passes.total > self._in_force.passes:  # a user's function has no known cost
            raise _LimitReached("pass budget")

    def _put_under_limits(self, jobs: Tensor, costs: Tensor, left: float, known: bool) -> Tensor:
        """Choose the jobs that can end in time, since a job that the deadline cuts off is lost.

        So that every call gets further than the one before, a single first job may overrun it.
        """
        deadline = self.limits.deadline
        if deadline < math.inf:
            # Of the stages that were saved together, the first holds the passes of all.
            latest = max(self.journal.segments, key=lambda s: (s.passes > 0, s.order, s.number))
            pace = latest.passes / max(float(latest.spent[2]) * self._ranks.count, 1e-9)
            in_time = costs.cumsum(0) <= _SHARE_OF_TIME * pace * (deadline - time.monotonic())
            jobs = jobs[: max(1, int(in_time.sum()))]
            if len(jobs) == 1 and known and not self._advanced:
                deadline = math.inf
        self._in_force = Limits(deadline, self._passes.total + left)
        return jobs

    def _do(
        self, work: Work[Any], jobs: Tensor, keys: Tensor, order: int, names: list[str]
    ) -> str | None:
        """Run this rank's jobs and list their segments in `names`. Returns a limit that was hit."""
        orders = {stage: order + n for n, stage in enumerate(dict.fromkeys(work.stages))}
        unsaved, size = defaultdict[str, list[Table]](list), 0

        def save() -> None:
            for stage in sorted(unsaved, key=orders.__getitem__):
                table = concat(unsaved.pop(stage))
                kind = work.kind if len(table["job"]) else _CUT_OFF
                entries = {"job_key": keys[table["job"]], "spent": self._spent_since_saving()}
                names.append(self.journal.write(kind, stage, orders[stage], table | entries))

        try:
            for table in self._tables(work, jobs):
                unsaved[work.stages[int(table["job"][0])]].append(table)
                self._advanced |= not work.essential
                size += table[EXAMPLES].nbytes if EXAMPLES in table else 0
                if size > _SEGMENT_BYTES or time.monotonic() - self._saved_at > _SAVE_EVERY:
                    save()
                    size = 0
        except (_LimitReached, KeyboardInterrupt) as end:
            if not unsaved and self._passes.total > self._saved.total:  # their passes still count
                unsaved[work.stages[0]].append({"job": jobs[:0], "sample": jobs[:0]})
            if isinstance(end, KeyboardInterrupt):
                raise
            return str(end)
        finally:
            self._in_force = Limits()
            save()
        return None

    def _tables(self, work: Work[Any], jobs: Tensor) -> Iterator[Table]:
        """Run the jobs, and yield each batch of outcomes as it is to be stored."""

        def tabled(chosen: Tensor, batch_size: int) -> Iterator[tuple[Any, Table]]:
            for rows, examples in work.run(chosen, batch_size):
                table = vars(rows) | ({} if examples is None else {EXAMPLES: examples})
                yield rows, self.annotate({name: column.cpu() for name, column in table.items()})

        return (table for _, table in self.driver.run(tabled, jobs) if len(table["job"]))

    def _spent_since_saving(self) -> Tensor:
        now, passes, saved = time.monotonic(), self._passes, self._saved
        seconds = (now - self._saved_at) / self._ranks.count
        self._saved, self._saved_at = copy(passes), now
        forward, backward = passes.forward - saved.forward, passes.backward - saved.backward
        spent = [forward, backward, seconds, passes.calls - saved.calls]
        return torch.tensor(spent, dtype=torch.float64)


def _missing(count: int, tables: list[Table]) -> Tensor:
    missing = torch.ones(count, dtype=torch.bool)
    for table in tables:
        missing[table["job"]] = False
    return missing.nonzero()[:, 0]
