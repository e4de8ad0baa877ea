"""Models that are not PyTorch: functions on NumPy arrays, and scikit-learn's estimators."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from jostle.errors import InputError, require_count
from jostle.names import listed, normalized
from jostle.types import Array

_LEAD = 0.01  # of a class that `predict` prefers to one of no lower score
_BEYOND_EPS = (
    "jostle queries a black box beyond eps too. If the model refuses some values, rule them out "
    "with bounds, integer or one_hot."
)


class Estimator(Protocol):
    """A fitted model in scikit-learn's manner, as XGBoost's and LightGBM's are too."""

    def predict(self, x: Any, /) -> Any: ...


class BlackBox(nn.Module):
    """Lets jostle attack any function on NumPy arrays, by queries alone.

    Args:
        function: From a batch of inputs to a row of scores for each, or to a label for each.
        classes: The number of classes, or the labels that stand for them, in the order of the
            scores. It is required if the function returns only labels.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        classes: int | Sequence[int | str] | Array | None = None,
    ) -> None:
        super().__init__()
        if not callable(function):
            raise InputError(f"BlackBox takes a function, not a {type(function).__name__}.")
        if isinstance(classes, int | np.integer):
            require_count("classes", classes, least=2)
            classes = range(classes)
        self.function, self.training = function, False
        if classes is not None:
            self.classes_ = np.array(classes)

    def forward(self, x: Tensor, *further: Tensor, **named: Tensor) -> Tensor:
        arrays = [one.detach().cpu().numpy() for one in (x, *further)]
        by_name = {name: one.cpu().numpy() for name, one in named.items()}
        try:
            answer = self._answer(*arrays, **by_name)
        except ValueError as error:
            if not isinstance(error, InputError):
                error.add_note(_BEYOND_EPS)
            raise
        return torch.tensor(answer if answer.dtype.kind == "f" else answer.astype(np.float64))

    def _answer(self, x: np.ndarray, *further: np.ndarray, **named: np.ndarray) -> np.ndarray:
        answer = np.asarray(self.function(x, *further, **named))
        if answer.shape[:2] == (1, len(x)) and answer.ndim > 1 + (len(x) == 1):
            answer = answer[0]  # ONNX Runtime gives a list of outputs
        is_column = answer.size == len(x)
        if is_column and hasattr(self, "classes_"):
            # With two classes, a floating-point number is a score, unless the classes are such too.
            if (
                answer.dtype.kind != "f"
                or len(self.classes_) > 2
                or self.classes_.dtype.kind == "f"
            ):
                return self._one_hot(answer)
        elif is_column and answer.dtype.kind != "f":
            raise InputError(
                "The function returns labels, so say which there are: BlackBox(function, "
                "classes=10), or classes=['no', 'yes']."
            )
        return answer

    def _one_hot(self, labels: np.ndarray) -> np.ndarray:
        matches = labels.reshape(-1, 1) == self.classes_
        if not (known := matches.any(1)).all():
            raise InputError(
                f"The model gave the label {labels.flatten()[~known].tolist()[0]!r}, which is none "
                f"of its classes {listed(self.classes_.tolist())}. List them all in classes."
            )
        return matches.astype(np.float32)


class _Estimator(BlackBox):
    """With `scores_only`, a criterion reads probabilities, else other scores, else predictions."""

    def __init__(self, estimator: Any, scores_only: bool) -> None:
        super().__init__(estimator.predict, getattr(estimator, "classes_", None))
        if (names := getattr(estimator, "feature_names_in_", None)) is not None:
            self.feature_names_in_ = names
        # A decision function does not saturate, but one against one has a column for each pair.
        ways = ["decision_function", "predict_proba"]
        ways = ways[getattr(estimator, "decision_function_shape", None) == "ovo" :]
        ways = ways[::-1] if scores_only else ways
        self._scores = next(filter(None, (getattr(estimator, way, None) for way in ways)), None)
        self._scores_only = scores_only or not hasattr(self, "classes_")

    def _answer(self, x: np.ndarray, *further: np.ndarray, **named: np.ndarray) -> np.ndarray:
        rows: Any = x
        if hasattr(self, "feature_names_in_"):
            import pandas as pd  # it takes a while to import

            rows = pd.DataFrame(x, columns=self.feature_names_in_)
        if self._scores_only:
            return np.asarray((self._scores or self.function)(rows))
        predicted = self._one_hot(np.asarray(self.function(rows)))
        if self._scores is None:
            return predicted
        scores = np.asarray(self._scores(rows), np.float64).reshape(len(x), -1)
        scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
        if scores.shape != predicted.shape:
            return predicted
        # `predict` has the last word: it decides ties, and may have a tuned threshold.
        highest_other = np.where(predicted > 0, -np.inf, scores).max(1, keepdims=True)
        ahead = highest_other + _LEAD * (1 + abs(highest_other))
        return np.where((predicted > 0) & (scores <= highest_other), ahead, scores)


def is_estimator(model: object) -> bool:
    return hasattr(model, "predict") and not callable(model)


def class_names(model: object) -> list[str] | None:
    """The labels in scikit-learn's `classes_`, if the model has one for each output."""
    classes = getattr(model, "classes_", None)
    return None if classes is None else [normalized(str(name)) for name in classes]


def as_module(model: Any, scores_only: bool = False) -> Any:
    """An estimator as a black box. Any other model is returned as it is."""
    return _Estimator(model, scores_only) if is_estimator(model) else model
