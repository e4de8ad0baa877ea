"""The checked examples of a run, read from its store on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.results.store import Store


@dataclass(frozen=True)
class Examples:
    """For each sample, the segment that holds its example (−1: none) and the row in it."""

    store: Store
    segments: Sequence[str]
    segment: Tensor
    row: Tensor

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """(sample indices, their examples), one segment at a time."""
        samples = (self.segment >= 0).nonzero()[:, 0]
        for positions, examples in self._by_segment(samples):
            yield samples[positions], examples

    def of(self, samples: Tensor) -> Tensor:
        """Read the examples of these samples, in their order."""
        positions, examples = zip(*self._by_segment(samples), strict=True)
        return torch.cat(examples)[torch.cat(positions).argsort()]

    def _by_segment(self, samples: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        segments, order = self.segment[samples].sort(stable=True)
        numbers, counts = segments.unique_consecutive(return_counts=True)
        for number, positions in zip(numbers.tolist(), order.split(counts.tolist()), strict=False):
            rows = self.row[samples[positions]]
            yield positions, self.store.examples(self.segments[number], rows)
