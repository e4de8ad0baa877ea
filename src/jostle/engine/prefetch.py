"""The inputs of waiting jobs, read a batch at a time however few enter at once."""

from collections.abc import Callable

import torch
from torch import Tensor


class Prefetcher:
    """Hands out the inputs of `samples` in order, and holds at most `ahead` more."""

    def __init__(self, fetch: Callable[[Tensor], Tensor], samples: Tensor, ahead: int) -> None:
        self._fetch, self._unread, self._ahead = fetch, samples, ahead
        self._ready: list[Tensor] = []

    def next(self, count: int) -> Tensor:
        if sum(map(len, self._ready)) < count:
            wanted, self._unread = self._unread[: self._ahead], self._unread[self._ahead :]
            self._ready.append(self._fetch(wanted))
        x = torch.cat(self._ready) if len(self._ready) > 1 else self._ready[0]
        self._ready = [x[count:]] if count < len(x) else []
        return x[:count]
