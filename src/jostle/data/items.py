"""Take an item or a batch apart: the input to perturb, the label, and further model inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from jostle.data.columns import INPUT_NAMES, LABEL_NAMES, find_column, matching
from jostle.data.samples import Samples, as_labels
from jostle.errors import InputError
from jostle.names import listed

_WHERE = "An item of the data"
_SURE_LABEL_NAMES = LABEL_NAMES[:2]


@dataclass(frozen=True)
class Item:
    x: Any
    y: Any
    extras: Mapping[str | int, Any]
    input_name: str | None = None
    notices: Sequence[tuple[str, str]] = ()

    def describe(self, samples: Samples) -> None:
        """Give `samples` the names of this item's inputs, and its warnings."""
        samples.extra_names, samples.input_name = tuple(self.extras), self.input_name
        samples.notices = (*samples.notices, *self.notices)

    def labels(self, count: int, any_labels: bool) -> Tensor:
        try:
            return as_labels(self.y, count, any_labels)
        except InputError:
            if guess := dict(self.notices).get("label-position"):
                raise InputError(f"{guess} Here that second part is no class index.") from None
            raise


def split(item: Any, accepted: Sequence[str]) -> Item:
    """Take an item apart. `accepted` has the names of the model's parameters after its first."""
    if isinstance(item, Mapping):
        label = find_column(list(item), LABEL_NAMES, "labels", _WHERE)
        return _by_name({key: item[key] for key in item if key != label}, item[label], accepted)
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(
            f"{_WHERE} is a {type(item).__name__} without a label. Each must be an "
            "(input, label) pair, or a dict with keys such as 'image' and 'label'."
        )
    x, y = item[:2]
    message = (
        f"The data's items have {len(item)} parts. The second was taken as the label, and what "
        "follows it was ignored. To choose, give items as (input, label), or as ((input, further "
        "inputs), label) if the model takes more than one."
    )
    notices = [("label-position", message)] if len(item) > 2 else []
    if isinstance(x, Mapping):
        return _by_name(x, y, accepted, notices)
    if _holds_several_inputs(x, y):
        return Item(x[0], y, dict(enumerate(x[1:], 1)), notices=notices)
    return Item(x, y, {}, notices=notices)


def _holds_several_inputs(x: Any, y: Any) -> bool:
    """Tell several inputs from one that is written as a sequence of rows."""
    if not isinstance(x, tuple | list) or not x or getattr(x[0], "ndim", 0) == 0:
        return False
    if isinstance(x[0], Tensor):
        return True
    alike = all(getattr(part, "shape", None) == x[0].shape for part in x)
    return not alike or (isinstance(x, tuple) and np.shape(y)[:1] != (len(x),))


def _by_name(
    entries: Mapping[str, Any],
    y: Any,
    accepted: Sequence[str],
    notices: Sequence[tuple[str, str]] = (),
) -> Item:
    name = _input_key(entries, accepted)
    others = [
        key
        for key, value in entries.items()
        if key != name and value is not None and not matching([key], _SURE_LABEL_NAMES)
    ]
    if ignored := [key for key in others if key not in accepted]:
        message = (
            f"The data's {listed(ignored)} did not reach the model. Only {name!r} and the keys "
            "that the model's forward names as parameters are passed to it."
        )
        notices = [*notices, ("ignored-keys", message)]
    return Item(entries[name], y, {k: entries[k] for k in others if k in accepted}, name, notices)


def _input_key(entries: Mapping[str, Any], accepted: Sequence[str]) -> str:
    keys = [key for key, value in entries.items() if value is not None]
    free = [key for key in keys if key not in accepted]
    floats = [key for key in free if _is_floating(entries[key])]
    # A name as plain as `features` is the model's second input if its forward says so.
    found = matching(keys, INPUT_NAMES[:2]) or matching(free, INPUT_NAMES)
    if not found and len(floats) == 1:
        return floats[0]
    if not found and "input_ids" in keys:
        raise InputError(
            "Token ids cannot be perturbed. Give their embeddings under the key 'inputs_embeds'."
        )
    return find_column(found or keys, INPUT_NAMES, "inputs", _WHERE)


def _is_floating(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.ndim > 0 and value.is_floating_point()
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.dtype.kind == "f"
