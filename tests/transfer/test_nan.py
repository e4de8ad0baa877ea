import pytest
import torch

from jostle import InputError
from jostle.transfer import measure
from tests.linear import linear_case


def test_a_target_whose_outputs_are_nan_is_refused():
    model, x, y = linear_case()
    models = {"source": model, "target": lambda x: model(x) * torch.nan}
    with pytest.raises(InputError, match="NaN for clean input 0"):
        measure(models, (x, y), eps=0.05, sources=["source"])
