"""A pandas DataFrame of features, and labels that may be names. pandas is never imported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.data.columns import listed
from jostle.data.samples import Tensors
from jostle.data.source import Labels
from jostle.errors import InputError


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def from_frame(frame: Any, y: Any) -> Tensors:
    if is_frame(y) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if hasattr(y, "iloc") and _same_rows_in_another_order(frame.index, y.index):
        raise InputError(
            "The features and the labels have the same rows in different orders. Pass "
            "labels.loc[features.index], or labels.to_numpy() to pair them by position."
        )
    labels = _labels(y)
    samples = Tensors(_features(frame), labels.numbers)
    samples.feature_names = [str(column) for column in frame.columns]
    samples.class_names = labels.names
    if labels.names and not labels.numbered:
        message = (
            f"The labels were numbered from 0 in sorted order: {listed(labels.names)}. If the "
            "model's outputs differ, give a pandas Categorical with its classes in their order."
        )
        samples.notices = [("label-order", message)]
    return samples


def _same_rows_in_another_order(ours: Any, theirs: Any) -> bool:
    return len(ours) == len(theirs) and not ours.equals(theirs) and bool(ours.isin(theirs).all())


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
    categorical = getattr(y, "cat", y)
    names = list(getattr(categorical, "categories", ()))
    if names and all(isinstance(name, str) for name in names):
        return Labels(np.asarray(categorical.codes), names)
    values = np.asarray(y).tolist()
    is_text = values and all(isinstance(value, str) for value in values)
    return Labels.from_text(values) if is_text else Labels(values)
