"""PyTorch's Datasets and DataLoaders, read once so that an index always gives the same input."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils import data as torch_data

from jostle.data.items import Item, split
from jostle.data.samples import Samples, read_extras, read_inputs
from jostle.data.scratch import RowCache, RowFile
from jostle.errors import InputError

_EMPTY = "The data holds no samples. jostle needs at least one."
_INPUT = 0  # the model's first argument, among its further ones

_Columns = dict[str | int, Tensor]


class Indexed(Samples):
    """Reads only the items that are asked for. `batch_of` gives item i as a batch of one."""

    def __init__(self, count: int, batch_of: Callable[[int], Item], any_labels: bool) -> None:
        if count == 0:
            raise InputError(_EMPTY)
        self._batch_of, self._any_labels = batch_of, any_labels
        self._labels: dict[int, Tensor] = {}
        with _random_state_kept():
            item, first = self._read(0)
        item.describe(self)
        self.shape = (count, *first[_INPUT].shape[1:])
        self._rows = {n: RowCache(count, tuple(v.shape[1:]), v.dtype) for n, v in first.items()}

    @cached_property
    def labels(self) -> Tensor:  # type: ignore[override]
        return self.labels_at(torch.arange(len(self)))

    def labels_at(self, index: Tensor) -> Tensor:
        self._fill(index)
        return _joined([self._labels[position] for position in index.tolist()])

    def inputs(self, index: Tensor) -> Tensor:
        self._fill(index)
        return self._rows[_INPUT].get(index)

    def extras(self, index: Tensor) -> dict[str | int, Tensor]:
        self._fill(index)
        return {name: self._rows[name].get(index) for name in self.extra_names}

    def _fill(self, index: Tensor) -> None:
        if missing := self._rows[_INPUT].missing(index):
            with _random_state_kept():
                for position in missing:
                    _, columns = self._read(position)
                    _require_alike(columns, self._rows, position)
                    for name, batch in columns.items():
                        self._rows[name].put(position, batch[0])

    def _read(self, position: int) -> tuple[Item, _Columns]:
        _seed(position)
        item = self._batch_of(position)
        columns = _columns(item)
        if len(columns[_INPUT]) != 1:
            raise InputError(
                f"The DataLoader made {len(columns[_INPUT])} inputs from one item. Its collate_fn "
                "must give one input for each item."
            )
        self._labels[position] = item.labels(1, self._any_labels).clone()
        return item, columns


class Drained(Samples):
    """Samples that come in one order only, read to their end."""

    def __init__(
        self, items: Iterable[Any], batched: bool | None, accepted: Sequence[str], any_labels: bool
    ) -> None:
        self._rows: dict[str | int, RowFile] = {}
        labels, count = list[Tensor](), 0
        with _random_state_kept(items, getattr(items, "sampler", None)):
            _seed(0)
            for item in (split(whole, accepted) for whole in items):
                single = _is_scalar(item.y) if batched is None else not batched
                columns = _columns(item := _as_batch(item) if single else item)
                if not self._rows:
                    item.describe(self)
                    self._rows = {
                        n: RowFile(tuple(v.shape[1:]), v.dtype) for n, v in columns.items()
                    }
                _require_alike(columns, self._rows, count)
                labels.append(item.labels(len(columns[_INPUT]), any_labels).clone())
                count += len(labels[-1])
                for name, batch in columns.items():
                    self._rows[name].append(batch)
        if not labels:
            raise InputError(_EMPTY)
        self.labels = _joined(labels)
        self.shape = (count, *self._rows[_INPUT].shape)

    def inputs(self, index: Tensor) -> Tensor:
        return self._column(_INPUT, index)

    def extras(self, index: Tensor) -> dict[str | int, Tensor]:
        return {name: self._column(name, index) for name in self.extra_names}

    def _column(self, name: str | int, index: Tensor) -> Tensor:
        rows, positions = self._rows[name], range(len(self))
        return rows.read([positions[i] * rows.row_bytes for i in index.tolist()])


def from_dataset(dataset: Any, accepted: Sequence[str], any_labels: bool) -> Samples:
    if isinstance(dataset, torch_data.IterableDataset):
        return Drained(dataset, False, accepted, any_labels)
    samples = Indexed(
        len(dataset), lambda position: _as_batch(split(dataset[position], accepted)), any_labels
    )
    return _with_class_names(samples, dataset)


def from_loader(
    loader: torch_data.DataLoader[Any], accepted: Sequence[str], any_labels: bool
) -> Samples:
    if loader.batch_sampler is None:
        return Drained(loader, None, accepted, any_labels)
    has_own_loop = type(loader).__iter__ is not torch_data.DataLoader.__iter__
    if has_own_loop or isinstance(loader.dataset, torch_data.IterableDataset):
        return Drained(loader, True, accepted, any_labels)
    keys = _keys_of(loader)

    def batch_of(position: int) -> Item:
        item = loader.dataset[keys[position]]
        if loader.collate_fn is torch_data.default_collate:
            return _as_batch(split(item, accepted))
        return split(loader.collate_fn([item]), accepted)

    return _with_class_names(Indexed(len(keys), batch_of, any_labels), loader.dataset)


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


def _columns(batch: Item) -> _Columns:
    """The input comes last, so that a row of it in a cache vouches for the others."""
    inputs = read_inputs(batch.x)
    return {**read_extras(batch.extras, len(inputs)), _INPUT: inputs}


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


def _is_scalar(label: Any) -> bool:
    return not isinstance(label, tuple | list) and getattr(label, "ndim", 0) == 0


def _require_alike(columns: _Columns, first: Mapping[str | int, RowFile], position: int) -> None:
    if odd := columns.keys() ^ first.keys():
        raise InputError(
            f"Only one of samples 0 and {position} has the further input {odd.pop()!r}. Give "
            "every sample the same ones."
        )
    for name, batch in reversed(columns.items()):
        what = f"Sample {position}" + ("" if name == _INPUT else f"'s further input {name!r}")
        if tuple(batch.shape[1:]) != first[name].shape:
            raise InputError(
                f"{what} has shape {tuple(batch.shape[1:])}, but the first has "
                f"{first[name].shape}. Resize, crop or pad all samples to one shape. A collate_fn "
                "must pad to a fixed length, not to the longest in its batch."
            )
        if not torch.can_cast(batch.dtype, first[name].dtype):
            raise InputError(
                f"{what} is {batch.dtype}, but the first is {first[name].dtype}. Give all one type."
            )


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
