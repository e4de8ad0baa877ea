"""The reproducible subset that --limit takes."""

import hashlib
import heapq

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.errors import require_count

_PROBES = 32


class Subset(Samples):
    def __init__(self, whole: Samples, chosen: Tensor, selection: str) -> None:
        self._whole, self._chosen = whole, chosen
        self.shape = (len(chosen), *whole.shape[1:])
        self.labels = whole.labels[chosen]
        self.names = None if whole.names is None else [whole.names[i] for i in chosen.tolist()]
        self.class_names, self.feature_names = whole.class_names, whole.feature_names
        self.input_name, self.extra_names = whole.input_name, whole.extra_names
        self.notices, self.sources = whole.notices, whole.sources
        self.boolean_columns, self.ranked = whole.boolean_columns, whole.ranked
        self.origin = chosen if whole.origin is None else whole.origin[chosen]
        self.selection = ", from ".join(filter(None, [selection, whole.selection]))

    def inputs(self, index: Tensor) -> Tensor:
        return self._whole.inputs(self._chosen[index.cpu()])

    def extras(self, index: Tensor) -> dict[str | int, Tensor]:
        return self._whole.extras(self._chosen[index.cpu()])


def limit(samples: Samples, count: int) -> Samples:
    """Take the first `count` samples, as papers take them, or a fixed draw if sorted by class."""
    require_count("limit", count)
    total = len(samples)
    if count >= total:
        return samples
    if not _sorted_by_class(samples.labels):
        return Subset(samples, torch.arange(count), f"the first {count} of {total}")
    # A hash, unlike a library's generator, is the same in every version and language.
    drawn = heapq.nsmallest(count, range(total), key=lambda i: hashlib.sha256(b"%d" % i).digest())
    selection = f"a fixed random draw of {count} from {total}, which are sorted by class"
    return Subset(samples, torch.tensor(sorted(drawn)), selection)


def _sorted_by_class(labels: Tensor) -> bool:
    """Tell whether evenly spaced pairs of neighbours only rise, only fall, or are mostly equal."""
    if labels.ndim > 1:  # a criterion's labels
        return False
    starts = (torch.arange(_PROBES) * (len(labels) - 2) // (_PROBES - 1)).unique()
    first, second = labels[starts], labels[starts + 1]
    steps = torch.stack([first, second], 1).flatten().diff()
    in_runs = (first == second).float().mean() > 0.9
    return bool(in_runs or (steps >= 0).all() or (steps <= 0).all())
