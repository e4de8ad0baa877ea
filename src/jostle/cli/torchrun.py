"""Commands that torchrun starts several times."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module

import torch.distributed as dist

from jostle.runs.ranks import Ranks

_LONGEST_WAIT = timedelta(days=1)  # for the slowest rank; a dead one is noticed at once


@contextmanager
def torchrun_group() -> Iterator[Ranks]:
    """Join the other processes that torchrun started, if any, and leave them at the end."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not dist.is_torchelastic_launched():
        yield Ranks()
        return
    # Optimizers import this module, whose default arguments would then hold the group. Its threads
    # would outlive destroy_process_group, and now and then abort the process as Python exits.
    import_module("torch.distributed.nn")
    dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield Ranks.of_default_group()
    finally:
        dist.destroy_process_group()
