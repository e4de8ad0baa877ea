"""Find the class scores in whatever a model returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError

_CURE = "Wrap the model so that it returns the logits alone, e.g. lambda x: model(x)[0]."


def scores_in(output: Any, rows: int) -> Tensor:
    """The (rows, classes) tensor in `output`. A binary head has one column."""
    scores = _unwrap(output, rows)
    if not _could_be_scores(scores, rows):
        raise InputError(
            f"For {rows} inputs the model returned {scores.dtype} of shape {tuple(scores.shape)}. "
            f"jostle needs floating-point logits of shape ({rows}, classes)."
        )
    return scores.reshape(rows, -1)


def _unwrap(output: Any, rows: int) -> Tensor:
    if isinstance(output, Tensor | np.ndarray):
        return torch.as_tensor(output)
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return named
    if not isinstance(output, Mapping | tuple | list):
        raise InputError(f"The model returned a {type(output).__name__}, not logits. {_CURE}")
    items = output.items() if isinstance(output, Mapping) else enumerate(output)
    found = {k: v for k, v in items if isinstance(v, Tensor) and _could_be_scores(v, rows)}
    if len(found) != 1:
        shapes = ", ".join(f"[{key!r}] {tuple(value.shape)}" for key, value in found.items())
        raise InputError(
            f"The model returned a {type(output).__name__} in which {len(found)} tensors could be "
            f"the logits{': ' if found else ''}{shapes}. {_CURE}"
        )
    return next(iter(found.values()))


def _could_be_scores(tensor: Tensor, rows: int) -> bool:
    if not tensor.is_floating_point():
        return False
    if rows == 1 and tensor.ndim < 2:  # a model that ends in squeeze()
        return True
    return tensor.shape[:1] == (rows,) and all(size == 1 for size in tensor.shape[2:])
