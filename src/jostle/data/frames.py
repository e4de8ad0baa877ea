"""A pandas DataFrame of features, and labels that may be names. pandas is never imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.data.classes import label
from jostle.data.labels import LabelColumn, Labels
from jostle.data.samples import Tensors
from jostle.errors import InputError
from jostle.names import listed


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def from_frame(frame: Any, y: Any, extras: Mapping[str | int, Any], any_labels: bool) -> Tensors:
    if is_frame(y) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    for name, part in [("labels", y), *(("further input", part) for part in extras.values())]:
        differs = hasattr(part, "iloc") and not frame.index.equals(part.index)
        if differs and len(part) == len(frame) and frame.index.isin(part.index).all():
            raise InputError(
                f"The features and the {name} have the same rows in different orders. Pair them "
                "with .loc[features.index], or by position with .to_numpy()."
            )
    labels = _labels(y)
    any_labels &= labels.names is None
    samples = Tensors(_features(frame), labels.numbers, extras, any_labels)
    samples.feature_names = [str(column) for column in frame.columns]
    samples.boolean_columns = [n for n, dtype in enumerate(frame.dtypes) if dtype.kind == "b"]
    if not np.array_equal(frame.index, np.arange(len(frame))):
        samples.frame_index, samples.names = frame.index, [str(row) for row in frame.index]
    if not any_labels:
        label(samples, labels)
    return samples


def _features(frame: Any) -> NDArray[Any]:
    if other := [str(name) for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise InputError(
            f"The columns {listed(other)} hold no numbers. Drop them, or encode them as the model "
            "expects."
        )
    if (gaps := np.argwhere(frame.isna().to_numpy())).size:
        row, column = gaps[0]
        raise InputError(
            f"Column {frame.columns[column]!r} has no value in row {frame.index[row]}. Fill the "
            "gaps as in training, or drop those rows."
        )
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    return frame.to_numpy(np.float32 if single else np.float64)


def _labels(y: Any) -> Labels:
    if not hasattr(y, "isna") and not isinstance(y, np.ndarray | list):
        return Labels(y)
    if hasattr(y, "isna") and (gaps := int(np.sum(np.asarray(y.isna())))):
        raise InputError(f"{gaps} of the labels are missing. Fill them in, or drop those rows.")
    values, kind = np.asarray(y).tolist(), getattr(y, "dtype", None)
    if not values or not all(isinstance(value, str) for value in values):
        return Labels(np.array(values))
    categories, ordered = getattr(kind, "categories", ()), getattr(kind, "ordered", False)
    place = "Position {} of the labels".format
    return LabelColumn(values, place, categories=categories, ordered=ordered).as_classes()
