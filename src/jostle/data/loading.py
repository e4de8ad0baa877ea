"""Turn a path, or whatever the Python API is given, into Samples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.data.arrays import LAYOUTS, Arrays, Bounds
from jostle.data.classes import label, read_class_file
from jostle.data.columns import Choice
from jostle.data.datasets import read_items
from jostle.data.formats import read_source
from jostle.data.frames import from_frame, is_frame
from jostle.data.images import Images, resized
from jostle.data.items import split
from jostle.data.labels import LabelColumn
from jostle.data.pictures import Decoder, Prepare, resize_and_crop
from jostle.data.samples import Samples, Tensors, as_labels
from jostle.errors import InputError, require_choice
from jostle.names import listed
from jostle.threat.arguments import read_bounds


def load_data(
    path: str | Path,
    *,
    prepare: Prepare | None = None,
    class_names: Sequence[str] | None = None,
    synsets: Sequence[str] | None = None,
    size: int | tuple[int, int] | None = None,
    resize: int | None = None,
    channels: int | None = None,
    classes: Path | None = None,
    layout: str = "auto",
    label_column: str | None = None,
    ignore_columns: Sequence[str] = (),
    bounds: Bounds = (0.0, 1.0),
    count_outputs: Callable[[Tensor], int] | None = None,
    labels_are_names: bool = False,
    any_labels: bool = False,
) -> Samples:
    """Read the data at `path`, and fit it to a model. Images are decoded on first use.

    Most arguments are the command's flags. These describe the model:

    Args:
        prepare: A hub's resize and crop, which `size` replaces.
        class_names: The names of its outputs, which the file `classes` replaces.
        synsets: Their WordNet ids.
        count_outputs: Gives its number of classes from a batch. It is called only where needed.
        labels_are_names: Whether a number is one of `class_names`, as in scikit-learn.
        any_labels: Whether numbers are taken as they are, for a criterion.
    """
    require_choice("layout", layout, LAYOUTS)
    bounds = read_bounds(bounds)
    if channels not in (None, 1, 3):
        raise InputError(f"channels must be 1 or 3, not {channels!r}.")
    if resize is not None and size is None:
        raise InputError("--resize comes before a crop. Pass --size too, e.g. 256 and 224.")
    if prepare is not None:
        channels = channels or 3
    if size is not None:
        prepare = resize_and_crop(size, resize)
    try:
        source = read_source(Path(path).expanduser(), Choice(label_column, ignore_columns))
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    samples: Samples
    if callable(source.inputs):
        names = source.names or ()
        samples = Images(
            len(names), Decoder(source.inputs, names), names, prepare, channels, bounds
        )
        if size is None:
            samples.warn_if_prepared()
    else:
        samples = Arrays(source.inputs, layout, bounds)
        if prepare or channels:
            samples = resized(samples, prepare, channels, bounds)
    samples.names, samples.notices = source.names, [*source.notices, *samples.notices]
    samples.feature_names, samples.boolean_columns = source.feature_names, source.boolean_columns

    outputs = cache(partial(_outputs, samples, count_outputs))
    if samples.feature_names:
        outputs()  # to see that the model takes the table's columns
    if classes is not None:
        count = None
        with suppress(InputError):  # a fault of the model's is reported when it is opened in full
            count = outputs()
        class_names, remarks = read_class_file(Path(classes).expanduser(), count)
        samples.notices, synsets = [*samples.notices, *remarks], None
    if isinstance(labels := source.labels, LabelColumn):
        samples.label_column = labels.name
        if any_labels and (values := labels.as_numbers()) is not None:
            samples.labels = as_labels(values, len(samples), any_labels)
            return samples
        labels = labels.as_classes(labels_are_names)
    label(samples, labels, class_names, synsets, outputs)
    return samples


def as_samples(data: Any, accepted: Sequence[str] = (), any_labels: bool = False) -> Samples:
    """Wrap an (x, y) pair, a dict, a Dataset, a DataLoader or another iterable of items.

    `accepted` has the names of the model's parameters after its first. Entries of a dict that
    bear one of them become further inputs. With `any_labels`, the labels need not be classes.
    """
    if isinstance(data, Samples):
        return data
    if isinstance(data, Mapping) or is_pair(data):
        whole = split(data, accepted)
        read = from_frame if is_frame(whole.x) else Tensors
        samples = read(whole.x, whole.y, whole.extras, any_labels)
        whole.describe(samples)
        return samples
    is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    is_whole = isinstance(data, str | bytes | Tensor | np.ndarray) or is_frame(data)
    if (is_indexed or isinstance(data, Iterable)) and not is_whole:
        return read_items(data, accepted, any_labels)
    raise InputError(
        "The data must be a pair (inputs, labels), a DataLoader, or a Dataset with a length, not "
        f"a {type(data).__name__}. Give a pandas table as (frame.drop(columns='label'), "
        "frame['label']). A file or a folder is read by the command: jostle evaluate --data PATH."
    )


def _outputs(samples: Samples, count_outputs: Callable[[Tensor], int] | None) -> int | None:
    if count_outputs is None:
        return None
    first = samples.inputs(torch.tensor([0]))
    try:
        return count_outputs(first)
    except InputError as error:
        if not samples.feature_names:
            raise
        remarks = "".join(f" {message}" for _, message in samples.notices)
        raise InputError(
            f"{error}\nThe table gave it {len(samples.feature_names)} features: "
            f"{listed(samples.feature_names, 40)}. Leave out any that it does not take with "
            f"--ignore-column.{remarks}"
        ) from error


def is_pair(data: Any) -> bool:
    """Tell inputs and labels from two items or two batches."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    last = data[1][-1] if isinstance(data[1], list) and data[1] else None
    if isinstance(last, Tensor) and last.numel() > 1:  # the labels of a collated batch
        return False
    return not all(isinstance(part, tuple | Mapping) for part in data)
