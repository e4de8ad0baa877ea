"""Find the class scores, or the outputs for a criterion, in whatever a model returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import NotClassesError

_CURE = "Wrap the model so that it returns one tensor alone, e.g. lambda x: model(x)[0]."


def scores_in(output: Any, rows: int, any_shape: bool = False) -> Tensor:
    """The (rows, classes) tensor in `output`. A binary head has one column.

    With `any_shape`, all that has a row for each input will do, and keeps its shape.
    """
    scores = output if isinstance(output, Tensor) else _unwrap(output, rows, any_shape)
    if _fits(scores, rows, any_shape):
        if not any_shape:
            return scores if scores.ndim == 2 else scores.reshape(rows, -1)
        return scores if scores.shape[:1] == (rows,) else scores[None]
    cure = f"jostle needs floating-point logits of shape ({rows}, classes), or else a criterion."
    if any_shape:
        cure = "A criterion needs a floating-point tensor with a row for each input."
    elif not scores.is_floating_point():
        cure += " For a model that gives only labels, use jostle.BlackBox."
    found = f"{scores.dtype} of shape {tuple(scores.shape)}"
    raise NotClassesError(f"For {rows} inputs the model returned {found}. {cure}")


def _unwrap(output: Any, rows: int, any_shape: bool) -> Tensor:
    if isinstance(output, np.ndarray):
        return torch.as_tensor(output)
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return named
    if not isinstance(output, Mapping | tuple | list):
        raise NotClassesError(
            f"The model returned a {type(output).__name__}, not logits. {_CURE} For a model of "
            "another framework, use jostle.BlackBox."
        )
    items = output.items() if isinstance(output, Mapping) else enumerate(output)
    found = {k: v for k, v in items if isinstance(v, Tensor) and _fits(v, rows, any_shape)}
    if len(found) != 1:
        shapes = ", ".join(f"[{key!r}] {tuple(value.shape)}" for key, value in found.items())
        raise NotClassesError(
            f"The model returned a {type(output).__name__} in which {len(found)} tensors could be "
            f"the logits{': ' if found else ''}{shapes}. {_CURE}"
        )
    return next(iter(found.values()))


def _fits(tensor: Tensor, rows: int, any_shape: bool) -> bool:
    shape = tensor.shape
    squeezed = rows == 1 and (any_shape or len(shape) < 2)  # a model that ends in squeeze()
    by_row = shape[:1] == (rows,) and (any_shape or shape[2:].numel() == 1)
    return (squeezed or by_row) and tensor.is_floating_point()
