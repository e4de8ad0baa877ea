"""PyTorch's Datasets and DataLoaders, read once so that an index always gives the same input."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils import data as torch_data

from jostle.data.disk import RowCache
from jostle.data.items import Item, split
from jostle.data.samples import Samples, read_extras, read_inputs
from jostle.errors import InputError

_EMPTY = "The data holds no samples. jostle needs at least one."
_INPUT = 0  # the model's first argument, among its further ones


class _Cached(Samples):
    """Items in temporary files, with one file for each of the model's inputs."""

    def __init__(self, any_labels: bool) -> None:
        self._any_labels, self._rows = any_labels, dict[str | int, RowCache]()

    def inputs(self, index: Tensor) -> Tensor:
        self._fill(index)
        return self._rows[_INPUT].get(index)

    def extras(self, index: Tensor) -> dict[str | int, Tensor]:
        self._fill(index)
        return {name: self._rows[name].get(index) for name in self.extra_names}

    def _fill(self, index: Tensor) -> None:
        """Read those of the items that are not yet kept."""

    def _keep(self, position: int, batch: Item) -> Tensor:
        """Store a batch that starts at `position`, and return its labels."""
        inputs = read_inputs(batch.x)
        columns = {_INPUT: inputs, **read_extras(batch.extras, len(inputs))}
        if not self._rows:
            batch.describe(self)
            self._rows = {n: RowCache(tuple(v.shape[1:]), v.dtype) for n, v in columns.items()}
        if odd := columns.keys() ^ self._rows.keys():
            raise InputError(
                f"Only one of samples 0 and {position} has the further input {odd.pop()!r}. Give "
                "every sample the same ones."
            )
        for name, rows in columns.items():
            kept, shape = self._rows[name], tuple(rows.shape[1:])
            if shape != kept.shape or not torch.can_cast(rows.dtype, kept.dtype):
                which = "" if name == _INPUT else f"'s further input {name!r}"
                raise InputError(
                    f"Sample {position}{which} has shape {shape} and type {rows.dtype}, but the "
                    f"first has {kept.shape} and {kept.dtype}. Give all one type and one shape. A "
                    "collate_fn must pad to a fixed length, not to the longest in its batch."
                )
            kept.put(position, rows)
        return batch.labels(len(inputs), self._any_labels).clone()


class Indexed(_Cached):
    """Reads only the items that are asked for. `batch_of` gives item i as a batch of one."""

    def __init__(self, count: int, batch_of: Callable[[int], Item], any_labels: bool) -> None:
        if count == 0:
            raise InputError(_EMPTY)
        super().__init__(any_labels)
        self._batch_of, self._labels = batch_of, dict[int, Tensor]()
        self._fill(torch.tensor([0]))
        self.shape = (count, *self._rows[_INPUT].shape)

    @cached_property
    def labels(self) -> Tensor:  # type: ignore[override]
        return self.labels_at(torch.arange(len(self)))

    def labels_at(self, index: Tensor) -> Tensor:
        self._fill(index)
        return _joined([self._labels[position] for position in index.tolist()])

    def _fill(self, index: Tensor) -> None:
        if missing := {position for position in index.tolist() if position not in self._labels}:
            with _seeded():
                for position in sorted(missing):
                    _seed(position)
                    if len(labels := self._keep(position, self._batch_of(position))) != 1:
                        raise InputError(
                            f"The DataLoader made {len(labels)} inputs from one item. Its "
                            "collate_fn must give one input for each item."
                        )
                    self._labels[position] = labels


class Streamed(_Cached):
    """Items that come in one order only, read to their end. Their labels can show `batched`."""

    def __init__(
        self, items: Iterable[Any], batched: bool | None, accepted: Sequence[str], any_labels: bool
    ) -> None:
        super().__init__(any_labels)
        labels, count = list[Tensor](), 0
        with _seeded(items, getattr(items, "sampler", None)):
            for item in (split(whole, accepted) for whole in items):
                is_batch = isinstance(item.y, tuple | list) or getattr(item.y, "ndim", 0) > 0
                is_batch = is_batch if batched is None else batched
                labels.append(self._keep(count, item if is_batch else _as_batch(item)))
                count += len(labels[-1])
        if not labels:
            raise InputError(_EMPTY)
        self.labels, self.shape = _joined(labels), (count, *self._rows[_INPUT].shape)


def from_dataset(dataset: Any, accepted: Sequence[str], any_labels: bool) -> Samples:
    if isinstance(dataset, torch_data.IterableDataset):
        return Streamed(dataset, False, accepted, any_labels)
    samples = Indexed(
        len(dataset), lambda position: _as_batch(split(dataset[position], accepted)), any_labels
    )
    return _with_class_names(samples, dataset)


def from_loader(
    loader: torch_data.DataLoader[Any], accepted: Sequence[str], any_labels: bool
) -> Samples:
    if loader.batch_sampler is None:
        return Streamed(loader, None, accepted, any_labels)
    has_own_loop = type(loader).__iter__ is not torch_data.DataLoader.__iter__
    if has_own_loop or isinstance(loader.dataset, torch_data.IterableDataset):
        return Streamed(loader, True, accepted, any_labels)
    keys = _keys_of(loader)

    def batch_of(position: int) -> Item:
        item = loader.dataset[keys[position]]
        if loader.collate_fn is torch_data.default_collate:
            return _as_batch(split(item, accepted))
        return split(loader.collate_fn([item]), accepted)

    return _with_class_names(Indexed(len(keys), batch_of, any_labels), loader.dataset)


def _keys_of(loader: Any) -> Sequence[Any]:
    """List the items that the loader draws from, with its shuffling and its sharding undone."""
    batches = loader.batch_sampler
    if type(batches) is not torch_data.BatchSampler:
        with _seeded(batches):
            return [key for batch in batches for key in batch]
    sampler = batches.sampler
    shuffles = type(sampler) is torch_data.RandomSampler and len(sampler) == len(loader.dataset)
    if shuffles or type(sampler) in (torch_data.SequentialSampler, torch_data.DistributedSampler):
        return range(len(loader.dataset))
    if type(sampler) is torch_data.SubsetRandomSampler:
        return sorted(int(key) for key in sampler.indices)
    with _seeded(sampler):
        return list(sampler)


def _with_class_names(samples: Samples, dataset: Any) -> Samples:
    names = getattr(dataset, "classes", None)  # as torchvision's data sets have them
    if isinstance(names, list) and getattr(dataset, "target_transform", None) is None:
        samples.class_names = [name[0] if isinstance(name, tuple) else str(name) for name in names]
    return samples


def _joined(labels: list[Tensor]) -> Tensor:
    if len(shapes := {tuple(batch.shape[1:]) for batch in labels}) > 1:
        raise InputError(f"The labels have several shapes, {sorted(shapes)[:2]}. Pad them to one.")
    return torch.cat(labels)


def _as_batch(item: Item) -> Item:
    extras = {name: _with_batch_axis(value) for name, value in item.extras.items()}
    return replace(item, x=_with_batch_axis(item.x), y=_with_batch_axis(item.y), extras=extras)


def _with_batch_axis(x: Any) -> Any:
    if isinstance(x, Image):
        raise InputError(
            "The data set gives PIL images. Give it a transform that ends in ToTensor(), "
            "without Normalize: pass mean= and std= instead."
        )
    if isinstance(x, np.ndarray | np.generic):
        return np.asarray(x)[None]
    return x[None] if isinstance(x, Tensor) else [x]


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def _seeded(*owners: Any) -> Iterator[None]:
    """Seed the global generators, and restore them and those of samplers and loaders at the end."""
    own = [getattr(owner, "generator", None) for owner in owners]
    generators = [g for g in (torch.default_generator, *own) if isinstance(g, torch.Generator)]
    states = [generator.get_state() for generator in generators]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        _seed(0)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
