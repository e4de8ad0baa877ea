"""PyTorch's Datasets and DataLoaders, read once so that an index always gives the same input."""

import random
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils import data as torch_data

from jostle.data.columns import INPUT_NAMES, LABEL_NAMES, find_column
from jostle.data.samples import Samples, read_classes, read_inputs
from jostle.data.scratch import RowCache, RowFile
from jostle.errors import InputError

_EMPTY = "The data holds no samples. jostle needs at least one."


class Indexed(Samples):
    """Reads only the items that are asked for. `batch_of` gives item i as a batch of one."""

    def __init__(self, count: int, batch_of: Callable[[int], tuple[Any, Any]]) -> None:
        if count == 0:
            raise InputError(_EMPTY)
        self._batch_of = batch_of
        self._labels = torch.zeros(count, dtype=torch.long)
        with _random_state_kept():
            first = self._read(0)
        self.shape = (count, *first.shape)
        self._rows = RowCache(count, self.shape[1:], first.dtype)

    @cached_property
    def labels(self) -> Tensor:  # type: ignore[override]
        return self.labels_at(torch.arange(len(self)))

    def labels_at(self, index: Tensor) -> Tensor:
        self._fill(index)
        return self._labels[index]

    def inputs(self, index: Tensor) -> Tensor:
        self._fill(index)
        return self._rows.get(index)

    def _fill(self, index: Tensor) -> None:
        if missing := self._rows.missing(index):
            with _random_state_kept():
                for position in missing:
                    self._rows.put(position, _fitting(self._read(position), self._rows, position))

    def _read(self, position: int) -> Tensor:
        _seed(position)
        x, y = self._batch_of(position)
        inputs = read_inputs(x)
        if len(inputs) != 1:
            raise InputError(
                f"The DataLoader made {len(inputs)} inputs from one item. Its collate_fn must "
                "give one input for each item."
            )
        self._labels[position] = read_classes("labels", y, 1)[0]
        return inputs[0]


class Drained(Samples):
    """Samples that come in one order only, read to their end."""

    def __init__(self, items: Iterable[Any], batched: bool | None) -> None:
        rows, self._offsets, labels = None, array("q"), array("q")
        with _random_state_kept(items, getattr(items, "sampler", None)):
            _seed(0)
            for item in items:
                x, y = _split(item)
                single = _is_scalar(y) if batched is None else not batched
                inputs = read_inputs(_with_batch_axis(x) if single else x)
                labels.extend(read_classes("labels", y, len(inputs)).tolist())
                rows = rows or RowFile(tuple(inputs.shape[1:]), inputs.dtype)
                for row in inputs:
                    self._offsets.append(rows.append(_fitting(row, rows, len(self._offsets))))
        if rows is None:
            raise InputError(_EMPTY)
        self._rows = rows
        self.labels = torch.tensor(labels)
        self.shape = (len(labels), *rows.shape)

    def inputs(self, index: Tensor) -> Tensor:
        return self._rows.read([self._offsets[i] for i in index.tolist()])


def from_dataset(dataset: Any) -> Samples:
    if isinstance(dataset, torch_data.IterableDataset):
        return Drained(dataset, batched=False)

    def batch_of(position: int) -> tuple[Any, Any]:
        x, y = _split(dataset[position])
        return _with_batch_axis(x), y

    return _with_class_names(Indexed(len(dataset), batch_of), dataset)


def from_loader(loader: torch_data.DataLoader[Any]) -> Samples:
    if loader.batch_sampler is None:
        return Drained(loader, batched=None)
    has_own_loop = type(loader).__iter__ is not torch_data.DataLoader.__iter__
    if has_own_loop or isinstance(loader.dataset, torch_data.IterableDataset):
        return Drained(loader, batched=True)
    keys = _keys_of(loader)

    def batch_of(position: int) -> tuple[Any, Any]:
        item = loader.dataset[keys[position]]
        if loader.collate_fn is torch_data.default_collate:
            x, y = _split(item)
            return _with_batch_axis(x), y
        return _split(loader.collate_fn([item]))

    return _with_class_names(Indexed(len(keys), batch_of), loader.dataset)


def _keys_of(loader: Any) -> Sequence[Any]:
    """The items that the loader draws from, with its shuffling and its sharding undone."""
    batches = loader.batch_sampler
    if type(batches) is not torch_data.BatchSampler:
        with _random_state_kept(batches):
            _seed(0)
            return [key for batch in batches for key in batch]
    sampler = batches.sampler
    shuffles = type(sampler) is torch_data.RandomSampler and len(sampler) == len(loader.dataset)
    if shuffles or type(sampler) in (torch_data.SequentialSampler, torch_data.DistributedSampler):
        return range(len(loader.dataset))
    if type(sampler) is torch_data.SubsetRandomSampler:
        return sorted(int(key) for key in sampler.indices)
    with _random_state_kept(sampler):
        _seed(0)
        return list(sampler)


def _with_class_names(samples: Samples, dataset: Any) -> Samples:
    names = getattr(dataset, "classes", None)  # as torchvision's data sets have them
    if isinstance(names, list) and getattr(dataset, "target_transform", None) is None:
        samples.class_names = [name[0] if isinstance(name, tuple) else str(name) for name in names]
    return samples


def _split(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        keys = list(item)
        x = item[find_column(keys, INPUT_NAMES, "inputs", "An item of the data")]
        return x, item[find_column(keys, LABEL_NAMES, "labels", "An item of the data")]
    if isinstance(item, tuple | list) and len(item) >= 2:
        return item[0], item[1]
    raise InputError(
        f"An item of the data is a {type(item).__name__} without a label. Each must be an "
        "(input, label) pair, or a dict with keys such as 'image' and 'label'."
    )


def _with_batch_axis(x: Any) -> Any:
    if isinstance(x, Image):
        raise InputError(
            "The data set gives PIL images. Give it a transform that ends in ToTensor(), "
            "without Normalize: pass mean= and std= instead."
        )
    return x[None] if isinstance(x, Tensor | np.ndarray) else [x]


def _is_scalar(label: Any) -> bool:
    return not isinstance(label, tuple | list) and getattr(label, "ndim", 0) == 0


def _fitting(row: Tensor, rows: RowFile, position: int) -> Tensor:
    if tuple(row.shape) != rows.shape:
        raise InputError(
            f"Sample {position} has shape {tuple(row.shape)}, but the first has {rows.shape}. "
            "Resize or crop all samples to one shape."
        )
    return row


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def _random_state_kept(*owners: Any) -> Iterator[None]:
    """The global generators that transforms draw from, and those of samplers and loaders."""
    own = [getattr(owner, "generator", None) for owner in owners]
    generators = [g for g in (torch.default_generator, *own) if isinstance(g, torch.Generator)]
    states = [generator.get_state() for generator in generators]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
