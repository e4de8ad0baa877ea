"""Commands that torchrun starts several times."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module

import torch.distributed as dist

_LONGEST_WAIT = timedelta(days=1)  # for the slowest rank; a dead one is noticed at once


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


@contextmanager
def torchrun_group() -> Iterator[int]:
    """Join the other processes that torchrun started, if any, and give this one's rank."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not dist.is_torchelastic_launched():
        yield 0
        return
    # Optimizers import this module, whose default arguments would then hold the group. Its threads
    # would outlive destroy_process_group, and now and then abort the process as Python exits.
    import_module("torch.distributed.nn")
    dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()
