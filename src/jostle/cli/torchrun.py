"""Commands that torchrun starts several times."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist

_LONGEST_WAIT = timedelta(days=1)  # for the slowest rank; a dead one is noticed at once


@contextmanager
def torchrun_group() -> Iterator[int]:
    """Join the other processes that torchrun started, if any, and give this one's rank."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not dist.is_torchelastic_launched():
        yield 0
        return
    dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()
