"""The inputs of waiting jobs, sent to the device before they are needed."""

from collections.abc import Callable

import torch
from torch import Tensor


class Prefetcher:
    """Hands out the inputs and labels of `samples` in order, and holds at most `ahead` more."""

    def __init__(
        self, fetch: Callable[[Tensor], tuple[Tensor, Tensor]], samples: Tensor, ahead: int
    ) -> None:
        self._fetch, self._unread, self._ahead = fetch, samples, ahead
        self._ready: tuple[Tensor, ...] = ()

    def read_ahead(self) -> None:
        self._hold(self._ahead)

    def next(self, count: int) -> tuple[Tensor, Tensor]:
        self._hold(count)
        x, labels = self._ready
        self._ready = (x[count:], labels[count:]) if count < len(x) else ()
        return x[:count], labels[:count]

    def _hold(self, count: int) -> None:
        missing = min(len(self._unread), count - (len(self._ready[0]) if self._ready else 0))
        if missing > 0:
            fresh, self._unread = self._fetch(self._unread[:missing]), self._unread[missing:]
            pairs = zip(self._ready, fresh, strict=False)
            self._ready = tuple(torch.cat(pair) for pair in pairs) or fresh
