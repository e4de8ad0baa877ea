"""The interface to a data set, and data sets that are already in memory."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.devices import send
from jostle.errors import InputError, NotClassesError, require_within


class Samples(ABC):
    """Labels in memory, inputs on demand. The same index always gives the same input."""

    labels: Tensor
    """On the CPU. Classes in int64, or for a criterion a row of any shape and type for each."""
    shape: tuple[int, ...]
    """Of all inputs together."""
    names: Sequence[str] | None = None
    """What to call each sample in a report, such as its file."""
    class_names: Sequence[str] | None = None
    ranked: bool = False
    """Whether the labels come from sorting `class_names`, so a missing class would shift them."""
    labels_are_names: bool = False
    """Whether the labels were given as the model's `classes_`, so that a number is a name too."""
    label_column: str | None = None
    """Of a file with named columns: the one that gave the labels."""
    frame_index: Any = None
    """Of a data frame: its index, unless that only counts the rows."""
    feature_names: Sequence[str] | None = None
    """Of a table: its columns."""
    boolean_columns: Sequence[int] = ()
    """Of a table: the positions of the columns that hold True or False."""
    input_name: str | None = None
    """The key of the perturbed input, if the data came as dicts."""
    extra_names: Sequence[str | int] = ()
    """Further model inputs, which are never perturbed: keywords, or positions counted from 1."""
    notices: Sequence[tuple[str, str]] = ()
    """A code and a message for whatever was left out or assumed in reading."""
    origin: Tensor | None = None
    """Of a subset: each sample's position in the full set."""
    selection: str | None = None
    """Of a subset: how it was chosen, in words."""
    sources: Mapping[str, Any] = MappingProxyType({})
    """Where the command line found these samples, and the model that they were read for."""

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def inputs(self, index: Tensor) -> Tensor:
        """Copy the rows `index`, in that order, into a floating-point tensor."""

    def extras(self, index: Tensor) -> dict[str | int, Tensor]:
        """Copy the rows `index` of each of `extra_names`, in their own types."""
        return {}


class Tensors(Samples):
    def __init__(
        self,
        x: Any,
        y: Any,
        extras: Mapping[str | int, Any] | None = None,
        any_labels: bool = False,
    ) -> None:
        self._x = read_inputs(x)
        self.shape = tuple(self._x.shape)
        self.labels = as_labels(y, len(self._x), any_labels)
        self._extras = read_extras(extras or {}, len(self._x))
        self.extra_names = tuple(self._extras)

    def inputs(self, index: Tensor) -> Tensor:
        return self._x.index_select(0, send(index, self._x.device))

    def extras(self, index: Tensor) -> dict[str | int, Tensor]:
        return {name: rows[send(index, rows.device)] for name, rows in self._extras.items()}


def read_inputs(x: Any) -> Tensor:
    inputs = _as_tensor("inputs", x)
    if inputs.ndim < 2 or inputs.numel() == 0:
        raise InputError(
            f"The inputs have shape {tuple(inputs.shape)}. jostle needs at least one sample, with "
            "samples along the first axis and features after it: a single sample is x[None]."
        )
    require_within("values", inputs.shape[1:].numel(), "The number of values in one input")
    if not inputs.is_floating_point():
        raise InputError(
            f"The inputs are {inputs.dtype}, and a perturbation needs floating point. "
            "For 0–255 images, pass x.float() / 255."
        )
    return inputs


def read_extras(extras: Mapping[str | int, Any], count: int) -> dict[str | int, Tensor]:
    tensors = {name: _as_tensor(f"further input {name!r}", rows) for name, rows in extras.items()}
    for name, rows in tensors.items():
        if rows.shape[:1] != (count,):
            raise InputError(
                f"The further input {name!r} has shape {tuple(rows.shape)}, but needs a row for "
                f"each of {count} inputs. Bind what all samples share to the model instead."
            )
    return tensors


def as_labels(values: Any, count: int, any_labels: bool) -> Tensor:
    """Read classes, or with `any_labels` whatever has a row for each of `count` inputs."""
    if not any_labels:
        return read_classes("labels", values, count)
    labels = _as_tensor("labels", values).cpu()
    if labels.shape[:1] != (count,):
        raise InputError(
            f"There are {count} inputs, but the labels have shape {tuple(labels.shape)}. Give a "
            "row of labels for each input."
        )
    return labels


def read_classes(name: str, values: Any, count: int) -> Tensor:
    """Read one class index for each of `count` inputs."""
    classes = _as_tensor(name, values).cpu()
    if classes.ndim > 1 and classes.shape[1:].numel() > 1:
        raise NotClassesError(
            f"The {name} have shape {tuple(classes.shape)}, but must be one class index per "
            "sample. If they are one-hot, pass their argmax(1). Other labels need a criterion."
        )
    if classes.numel() != count:
        raise InputError(
            f"There are {count} inputs but {classes.numel()} {name}. Give one for each input."
        )
    if classes.is_floating_point() and not (classes.isfinite() & (classes.frac() == 0)).all():
        raise NotClassesError(
            f"The {name} must be class indices, but some are not whole numbers. Other labels need "
            "a criterion."
        )
    return classes.reshape(count).long()


def _as_tensor(name: str, values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        # PyTorch takes no negative strides, read-only memory or foreign byte order.
        if hasattr(values, "shape"):
            native = np.asarray(values).dtype.newbyteorder("=")
            values = np.require(values, native, requirements=["C", "W"])
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The {name} must be a tensor or an array of numbers. Encode any text as the model "
            f"expects, with classes numbered in the order of its outputs. PyTorch said: {error}"
        ) from None
