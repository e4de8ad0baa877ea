"""Gets every job done in batches that fit in memory, whoever asks for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from jostle.models.memory import halved

Value = TypeVar("Value")
Batch = TypeVar("Batch", bound=tuple[Any, ...])


@dataclass
class Driver:
    """Runs work on the device, and halves `batch_size` for good whenever memory runs out.

    A job does not depend on its batch, so one that has to start again gives the same outcome.
    """

    batch_size: int

    def run(self, work: Callable[[Tensor, int], Iterator[Batch]], jobs: Tensor) -> Iterator[Batch]:
        """Pass on all that `work(jobs, batch_size)` yields, with each job exactly once.

        Each batch begins with a table whose column `job` says, on the host, which jobs it finishes.
        """
        while len(jobs):
            finished = [jobs[:0]]
            try:
                for batch in work(jobs, self.batch_size):
                    finished.append(batch[0].job)
                    yield batch
                return
            except RuntimeError as error:
                self._halve(len(jobs), error)
            jobs = jobs[~torch.isin(jobs, torch.cat(finished))]

    def map(self, function: Callable[[Tensor], Value], rows: Tensor) -> list[Value]:
        """Call `function` on each batch of `rows`, and list the results in order."""

        def first_batch(size: int) -> Value:
            return function(rows[:size])

        results = []
        while len(rows):
            results.append(self.fit(first_batch, len(rows)))
            rows = rows[self.batch_size :]
        return results

    def fit(self, trial: Callable[[int], Value], rows: int) -> Value:
        """Call `trial(batch_size)`, which takes up to `rows` rows, with a size that fits."""
        while True:
            try:
                return trial(self.batch_size)
            except RuntimeError as error:
                self._halve(rows, error)

    def _halve(self, rows: int, error: RuntimeError) -> None:
        self.batch_size = halved(min(self.batch_size, rows), error)
