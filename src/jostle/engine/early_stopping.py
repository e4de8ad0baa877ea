"""Tells the host which jobs have succeeded, without ever stalling a GPU."""

from collections import deque

import torch
from torch import Tensor


class EarlyStopping:
    """On a GPU the news comes a few steps late, which costs passes and changes no finding."""

    def __init__(self, count: int) -> None:
        self._succeeded = torch.zeros(count, dtype=torch.bool)
        self._on_the_way: deque[tuple[torch.cuda.Event, Tensor, Tensor]] = deque()

    def post(self, jobs: Tensor, succeeded: Tensor) -> None:
        """`jobs` is on the host, and `succeeded` on the device."""
        if succeeded.is_cuda:
            flags, arrival = succeeded.to("cpu", non_blocking=True), torch.cuda.Event()
            arrival.record(torch.cuda.current_stream(succeeded.device))
            self._on_the_way.append((arrival, jobs, flags))
        elif not succeeded.is_meta:
            self._succeeded[jobs] = succeeded.cpu()

    def has_seen(self, jobs: Tensor) -> Tensor:
        while self._on_the_way and self._on_the_way[0][0].query():
            _, arrived, flags = self._on_the_way.popleft()
            self._succeeded[arrived] = flags
        return self._succeeded[jobs]
