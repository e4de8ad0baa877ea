"""Wrap a model so that it takes the inputs as the data holds them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from jostle.criteria import Criterion
from jostle.data.by_name import class_positions, model_order
from jostle.data.loading import as_samples, is_pair
from jostle.data.samples import Samples
from jostle.models.black_box import Estimator, as_module, class_names
from jostle.models.classifier import Model
from jostle.models.extras import accepted_by
from jostle.models.normalized import with_normalization
from jostle.models.state import in_training
from jostle.types import Data


def read_inputs(
    model: Model | Estimator, data: Data, criterion: Criterion | None = None
) -> tuple[Model, Samples]:
    """The model as one that can be called, and the data with labels that are in its terms."""
    module, any_labels = as_module(model, criterion is not None), criterion is not None
    classes = getattr(module, "classes_", None)
    pair: Any = data
    if classes is None or not is_pair(pair) or np.ndim(pair[1]) > 1:
        return module, as_samples(data, accepted_by(module), any_labels)
    x, labels = pair
    samples = as_samples((x, class_positions(labels, classes)), accepted_by(module))
    samples.class_names, samples.labels_are_names = class_names(module), True
    return module, samples


def fitted(
    model: Model,
    data: Samples,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
) -> Model:
    """`model`, normalising its inputs, taking their columns by name, and called by keyword."""
    order = model_order(data, model)
    # As `inputs_embeds`, the perturbed input may have the name of a later parameter.
    keyword = data.input_name if data.input_name in accepted_by(model) else None
    model = with_normalization(_Rearranged(model, None, keyword) if keyword else model, mean, std)
    return _Rearranged(model, order, None) if order else model


class _Rearranged(nn.Module):
    def __init__(self, model: Model, order: list[int] | None, keyword: str | None) -> None:
        super().__init__()
        self.model, self.order, self.keyword = model, order, keyword
        self.training = in_training(model)

    def forward(self, x: Tensor, *positional: Tensor, **named: Tensor) -> Any:
        x = x[:, self.order] if self.order else x
        if self.keyword:
            return self.model(**{self.keyword: x}, **named)
        return self.model(x, *positional, **named)
