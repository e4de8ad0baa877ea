"""Turn a path, or whatever the Python API is given, into Samples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from jostle.data.arrays import LAYOUTS, Arrays, Bounds
from jostle.data.classes import fit_class_file, label, read_class_file
from jostle.data.columns import Choice
from jostle.data.datasets import Drained, from_dataset, from_loader
from jostle.data.formats import read_source
from jostle.data.frames import from_frame, is_frame
from jostle.data.images import Decoder, Images
from jostle.data.items import split
from jostle.data.label_text import as_classes
from jostle.data.pictures import Prepare, resize_and_crop
from jostle.data.samples import Samples, Tensors, as_labels
from jostle.data.source import ImageSource, LabelColumn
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

    `prepare`, `class_names` and `synsets` are a hub model's. `size` with `resize` replaces the
    first, and the text file `classes` replaces the others. `count_outputs` gives the model's
    number of classes from a batch of inputs, and is called only if named labels or
    `classes` need it, or to see that the model takes a table's columns. With `labels_are_names`,
    a number is one of `class_names` too. With `any_labels`, numbers are taken as they are.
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
    if classes is not None:
        class_names, synsets = read_class_file(Path(classes).expanduser()), None
    try:
        source = read_source(Path(path).expanduser(), Choice(label_column, ignore_columns))
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    samples: Samples
    if isinstance(source, ImageSource):
        samples = Images(
            len(source.names), Decoder(source), source.names, prepare, channels, bounds
        )
        if size is None and samples.prepared_twice():
            samples.notices = [_prepared_twice(*samples.shape[2:])]
    else:
        arrays = Arrays(source.rows, layout, bounds)
        samples = _fitted(arrays, prepare, channels, bounds)
        samples.names, samples.feature_names = source.names, source.feature_names
        samples.boolean_columns = source.boolean_columns
    samples.notices = [*source.notices, *samples.notices]
    outputs = cache(partial(_outputs, samples, count_outputs))
    if samples.feature_names:
        outputs()
    if classes is not None and class_names:
        with suppress(InputError):  # a fault of the model's is reported when it is opened in full
            class_names, remarks = fit_class_file(class_names, outputs(), classes)
            samples.notices = [*samples.notices, *remarks]
    labels = source.labels
    if isinstance(labels, LabelColumn):
        if any_labels and (values := labels.as_numbers()) is not None:
            samples.labels = as_labels(values, len(samples), any_labels)
            samples.label_column = labels.name
            return samples
        if labels_are_names:
            labels = replace(labels, values=[str(value) for value in labels.values])
        # Classes of images are always sorted, as in ImageFolder and in models trained on them.
        labels = as_classes(labels, sort_categories=isinstance(source, ImageSource))
    label(samples, labels, class_names, synsets, outputs)
    return samples


def as_samples(
    data: Any, accepted: Sequence[str] | None = None, any_labels: bool = False
) -> Samples:
    """Wrap an (x, y) pair, a dict, a Dataset, a DataLoader or another iterable of items.

    `accepted` has the names of the model's parameters after its first. Entries of a dict that
    bear one of them become further inputs. With `any_labels`, the labels need not be classes.
    """
    accepted = accepted or ()
    if isinstance(data, Samples):
        return data
    if isinstance(data, DataLoader):
        return from_loader(data, accepted, any_labels)
    if isinstance(data, Mapping) or is_pair(data):
        whole = split(data, accepted)
        read = from_frame if is_frame(whole.x) else Tensors
        samples = read(whole.x, whole.y, whole.extras, any_labels)
        whole.describe(samples)
        return samples
    if isinstance(data, tuple | list):
        return Drained(data, None, accepted, any_labels)
    if isinstance(data, str | Path) or is_frame(data):
        raise InputError(
            "The data must be a pair (inputs, labels), such as (frame.drop(columns='label'), "
            "frame['label']) for a pandas table. To have a file or a folder read for you, use the "
            "command: jostle evaluate --data PATH."
        )
    if not isinstance(data, Tensor | np.ndarray | bytes):
        indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
        if indexed or isinstance(data, IterableDataset):
            return from_dataset(data, accepted, any_labels)
        if isinstance(data, Iterable):
            return Drained(data, None, accepted, any_labels)
    raise InputError(
        "The data must be a pair (inputs, labels), a DataLoader, or a Dataset with a length, not "
        f"a {type(data).__name__}."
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


def _prepared_twice(height: int, width: int) -> tuple[str, str]:
    cure = f"pass --size {height}" if height == width else "save them in an .npz file"
    return (
        "resized-again",
        f"The images already have the model's size, {width}×{height}, and were still resized and "
        f"cropped as its hub prescribes. If they are prepared, {cure} to take them as they are.",
    )


def is_pair(data: Any) -> bool:
    """Tell inputs and labels from two items or two batches."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    last = data[1][-1] if isinstance(data[1], list) and data[1] else None
    if isinstance(last, Tensor) and last.numel() > 1:  # the labels of a collated batch
        return False
    return not all(isinstance(part, tuple | Mapping) for part in data)


def _fitted(
    arrays: Arrays, prepare: Prepare | None, channels: int | None, bounds: Bounds
) -> Samples:
    """Resize arrays of images, unless they have the right size: a second crop would zoom in."""
    if prepare is None and channels is None:
        return arrays
    if not arrays.holds_images:
        raise InputError(
            f"Inputs of shape {arrays.shape} are not grey or RGB images, which a hub model, "
            "--size and --channels need. Check --layout."
        )
    count, stored_channels, height, width = arrays.shape
    blank = Image.new("L" if channels == 1 else "RGB", (width, height))
    wanted = prepare(blank) if prepare else blank
    right_size = wanted.size == blank.size
    channels = len(wanted.getbands()) if channels else stored_channels
    if right_size and channels == stored_channels:
        return arrays
    if arrays.dtype != np.uint8:
        raise InputError(
            f"The inputs are floats of shape {arrays.shape[1:]}, but must become "
            f"{(channels, wanted.height, wanted.width)}, and jostle converts 8-bit images only. "
            f"Save them as uint8 or in that shape. If the model takes their size, pass --size."
        )
    return Images(count, arrays.image, None, None if right_size else prepare, channels, bounds)
