"""The processes that share a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

from jostle.errors import InputError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1

    @classmethod
    def of_default_group(cls) -> "Ranks":
        if not (dist.is_available() and dist.is_initialized()):
            raise InputError(
                "distributed=True needs a process group. Start the script with torchrun and call "
                "torch.distributed.init_process_group('gloo') first."
            )
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        return self.index == 0

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank. Waits for all of them."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], Value]) -> Value:
        """Do `work` on the first rank alone, and give its result or its failure to all."""
        with self.together():
            value: Any = work() if self.leads else None
        return self.gather(value)[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all ranks at the end of the block. If one fails in it, all fail alike."""
        try:
            yield
        except (InputError, OSError) as error:
            self.gather(error)
            raise
        for failure in self.gather(None):
            if failure is not None:
                raise failure
