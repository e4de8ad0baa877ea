"""The inputs of waiting jobs, sent to the device before they are needed."""

from collections.abc import Callable

import torch
from torch import Tensor


class Prefetcher:
    """Hands out the inputs of `samples` in order, and holds at most `ahead` more."""

    def __init__(self, fetch: Callable[[Tensor], Tensor], samples: Tensor, ahead: int) -> None:
        self._fetch, self._unread, self._ahead = fetch, samples, ahead
        self._ready: Tensor | None = None

    def read_ahead(self) -> None:
        self._hold(self._ahead)

    def next(self, count: int) -> Tensor:
        self._hold(count)
        x = self._ready
        assert x is not None
        self._ready = x[count:] if count < len(x) else None
        return x[:count]

    def _hold(self, count: int) -> None:
        missing = min(len(self._unread), count - (0 if self._ready is None else len(self._ready)))
        if missing > 0:
            fresh, self._unread = self._fetch(self._unread[:missing]), self._unread[missing:]
            self._ready = fresh if self._ready is None else torch.cat([self._ready, fresh])
