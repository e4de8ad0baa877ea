"""Line up pandas arguments with the data, and the data's columns with a model's, by name."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.errors import InputError
from jostle.names import Names, listed
from jostle.threat.columns import Columns


def aligned(argument: str, value: Any, data: Samples, by_column: bool = True) -> Any:
    """Put a Series or a DataFrame in the data's order. Other values pass unchanged.

    A Series becomes a dict if it names columns, and an array if it names samples. Data without
    names gives nothing to go by, so there it counts by position.
    """
    if not hasattr(value, "iloc") or data.feature_names is None:
        return value
    if value.ndim == 2:
        rows = value if len(value) == 1 else _in_row_order(argument, value, data)
        if not by_column or (value.shape[1] == 1 and data.shape[1] > 1):
            return rows.to_numpy()
        return rows.to_numpy()[:, _order(argument, list(value.columns), data.feature_names)]
    columns = Names("column", data.feature_names, data.shape[1])
    names_columns = by_column and all(columns.find(key) is not None for key in value.index)
    if names_columns and (len(value) != len(data) or value.index.inferred_type == "string"):
        return value.to_dict()
    if names_columns:  # it fits the samples too, which the threat refuses as ambiguous
        return value.to_numpy()
    if by_column and len(value) < len(data):  # the threat names the column that is unknown
        return value.to_dict()
    return _in_row_order(argument, value, data).to_numpy()


def aligned_bounds(bounds: Any, data: Samples) -> Any:
    """As `aligned`, for the two ends. A DataFrame has a row for each, as `agg` gives it."""
    if hasattr(bounds, "columns") and len(bounds) == 2:
        bounds = bounds.iloc[0], bounds.iloc[1]
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        return aligned("bounds", bounds, data)
    columns, ends = Columns(data.shape[1:], data.feature_names), []
    for end, unbounded in zip(bounds, (-torch.inf, torch.inf), strict=True):
        end = aligned("bounds", end, data)
        ends.append(columns.spread("bounds", end, unbounded) if isinstance(end, Mapping) else end)
    return tuple(ends)


def model_order(data: Samples, model: object) -> list[int] | None:
    """Find the data's column for each name in a model's `feature_names_in_`.

    None if they are in that order already, or if the model or the data only numbers its columns.
    """
    wanted = [str(name) for name in getattr(model, "feature_names_in_", ())]
    have = list(data.feature_names or ())
    numbered = [all(name.isdecimal() for name in names) for names in (wanted, have)]
    if wanted == have or (any(numbered) and set(wanted) != set(have)):
        return None
    return _order("The data", have, wanted, "the model takes")


def in_model_order(data: Samples, model: object) -> Samples:
    """Put the columns in the order that `model` was trained on."""
    if (order := model_order(data, model)) is None or data.feature_names is None:
        return data
    reordered = copy(data)
    reordered.feature_names = [data.feature_names[place] for place in order]
    reordered.boolean_columns = [order.index(place) for place in data.boolean_columns]

    def inputs(index: Tensor) -> Tensor:
        return data.inputs(index)[:, order]

    reordered.inputs = inputs  # type: ignore[method-assign]
    return reordered


def class_positions(labels: Any, classes: Any) -> Any:
    """Find where each label stands among a model's `classes`. A Series keeps its index."""
    import pandas as pd  # it takes a while to import

    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    positions = pd.Index(classes).get_indexer(pd.Index(values))
    if (positions < 0).any():
        raise InputError(
            f"The label {values[positions < 0].tolist()[0]!r} is none of the model's classes, "
            f"which are {listed(classes)}. Label the data as the model was trained."
        )
    return pd.Series(positions, labels.index) if hasattr(labels, "iloc") else positions


def _order(
    subject: str, have: Sequence[object], wanted: Sequence[str], whose: str = "the data has"
) -> list[int]:
    """Find where each of the `wanted` columns stands in `have`, which must hold no others."""
    names = Names("column", wanted, len(wanted))
    places = {names.find(name): place for place, name in enumerate(have)}
    if missing := [name for place, name in enumerate(wanted) if place not in places]:
        raise InputError(
            f"{subject} lacks the columns {listed(missing)}, which {whose}. It has {listed(have)}."
        )
    if len(have) > len(wanted):
        used = {places[place] for place in range(len(wanted))}
        others = [name for place, name in enumerate(have) if place not in used]
        raise InputError(f"{subject} has more columns than {whose}. Leave out {listed(others)}.")
    return [places[place] for place in range(len(wanted))]


def _in_row_order(argument: str, value: Any, data: Samples) -> Any:
    import pandas as pd  # the caller has imported it

    counting = pd.RangeIndex(len(data))
    rows = counting if data.frame_index is None else data.frame_index
    if value.index.equals(rows):
        return value
    if value.index.is_unique and rows.isin(value.index).all():
        return value.loc[rows]
    if value.index.equals(counting):  # it has no names of its own
        return value
    raise InputError(
        f"The index of {argument} names neither the data's rows nor its columns. Give it the index "
        f"of the data, or pass {argument}.to_numpy() to go by position."
    )
