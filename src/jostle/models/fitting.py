"""Wrap a model so that it takes the inputs as the data holds them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from jostle.data.by_name import model_order
from jostle.data.samples import Samples
from jostle.models.classifier import Model
from jostle.models.extras import accepted_by
from jostle.models.normalized import with_normalization
from jostle.models.state import in_training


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
    if order or keyword:
        model = _Rearranged(model, order, keyword)
    return with_normalization(model, mean, std)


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
