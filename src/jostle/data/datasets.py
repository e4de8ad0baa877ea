"""Datasets, DataLoaders and other iterables, read once so that a sample never changes."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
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

_INPUT = 0  # the model's first argument, among its further ones


def read_items(data: Any, accepted: Sequence[str], any_labels: bool) -> Samples:
    """Read by index where that is possible, since it undoes a loader's shuffling."""
    loader = data if isinstance(data, torch_data.DataLoader) else None
    dataset = data if loader is None else loader.dataset
    is_stream = isinstance(dataset, torch_data.IterableDataset)
    by_index = hasattr(dataset, "__getitem__") and not is_stream
    if loader is None:
        by_index &= hasattr(data, "__len__") and not isinstance(data, tuple | list)
        batched = False if is_stream else None
    else:
        batched = None if loader.batch_sampler is None else True
        by_index &= bool(batched) and type(loader).__iter__ is torch_data.DataLoader.__iter__
    batches = getattr(data, "batch_sampler", None)
    with _seeded(data, getattr(data, "sampler", None), batches, getattr(batches, "sampler", None)):
        if not by_index:
            return _Cached(_in_order(data, batched, accepted), any_labels)
        samples = _Cached(_by_index(dataset, loader, accepted), any_labels)
    names = getattr(dataset, "classes", None)  # as torchvision's data sets have them
    if isinstance(names, list) and getattr(dataset, "target_transform", None) is None:
        samples.class_names = [name[0] if isinstance(name, tuple) else str(name) for name in names]
    return samples


class _Cached(Samples):
    """Batches in temporary files, with one file for each of the model's inputs."""

    def __init__(self, batches: Iterable[Item], any_labels: bool) -> None:
        self._rows: dict[str | int, RowCache] = {}
        labels, count = [], 0
        for batch in batches:
            size = self._keep(count, batch)
            labels.append(batch.labels(size, any_labels).clone())
            count += size
        if not labels:
            raise InputError("The data holds no samples. jostle needs at least one.")
        if len(shapes := sorted({tuple(batch.shape[1:]) for batch in labels})) > 1:
            raise InputError(f"The labels have several shapes, {shapes[:2]}. Pad them to one.")
        self.labels, self.shape = torch.cat(labels), (count, *self._rows[_INPUT].shape)

    def inputs(self, index: Tensor) -> Tensor:
        return self._rows[_INPUT].get(index)

    def extras(self, index: Tensor) -> dict[str | int, Tensor]:
        return {name: self._rows[name].get(index) for name in self.extra_names}

    def _keep(self, position: int, batch: Item) -> int:
        """Store a batch that starts at `position`, and return its size."""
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
        return len(inputs)


def _in_order(
    items: Iterable[Any], batched: bool | None, accepted: Sequence[str]
) -> Iterator[Item]:
    """Yield batches. Unless `batched` says, an item is one if it has several labels."""
    for item in (split(whole, accepted) for whole in items):
        has_several = isinstance(item.y, tuple | list) or getattr(item.y, "ndim", 0) > 0
        yield item if batched or (batched is None and has_several) else _as_batch(item)


def _by_index(dataset: Any, loader: Any, accepted: Sequence[str]) -> Iterator[Item]:
    """Yield batches of one item, each with its own seed for random transforms."""
    collates = loader is not None and loader.collate_fn is not torch_data.default_collate
    for position, key in enumerate(range(len(dataset)) if loader is None else _keys_of(loader)):
        _seed(position)
        if collates:
            yield split(loader.collate_fn([dataset[key]]), accepted)
        else:
            yield _as_batch(split(dataset[key], accepted))


def _keys_of(loader: Any) -> Sequence[Any]:
    """List the items that the loader draws from, with its shuffling and its sharding undone."""
    if type(loader.batch_sampler) is not torch_data.BatchSampler:
        return [key for batch in loader.batch_sampler for key in batch]
    sampler: Any = loader.batch_sampler.sampler
    shuffles = type(sampler) is torch_data.RandomSampler and len(sampler) == len(loader.dataset)
    if shuffles or type(sampler) is torch_data.DistributedSampler:
        return range(len(loader.dataset))
    if type(sampler) is torch_data.SubsetRandomSampler:
        return sorted(int(key) for key in sampler.indices)
    return list(sampler)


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
