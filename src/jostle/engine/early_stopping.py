"""Tells the host which jobs have succeeded or given up, without ever stalling a GPU."""

from collections import deque

import torch
from torch import Tensor


class EarlyStopping:
    """On a GPU the news comes a few steps late, which costs passes and changes no finding."""

    def __init__(self, count: int) -> None:
        self._ended = torch.zeros(count, dtype=torch.bool)
        self._on_the_way: deque[tuple[torch.cuda.Event, Tensor, Tensor]] = deque()

    def post(self, jobs: Tensor, ended: Tensor) -> None:
        """`jobs` is on the host, and `ended` on the device."""
        if ended.is_cuda:
            flags, arrival = ended.to("cpu", non_blocking=True), torch.cuda.Event()
            arrival.record(torch.cuda.current_stream(ended.device))
            self._on_the_way.append((arrival, jobs, flags))
        elif not ended.is_meta:
            self._ended[jobs] = ended.cpu()

    def has_ended(self, jobs: Tensor) -> Tensor:
        """Mark the jobs of whose end the news has arrived."""
        while self._on_the_way and self._on_the_way[0][0].query():
            _, arrived, flags = self._on_the_way.popleft()
            self._ended[arrived] = flags
        return self._ended[jobs]
