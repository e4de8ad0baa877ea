import pytest
import torch

import jostle
from tests.checks import Counting
from tests.linear import exact_margins, linear_case

MODEL, X, Y = linear_case(count=600)


def with_last(x, value):
    x = x.clone()
    x[-1, 0] = value
    return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": (4 * X - 2, Y)}, r"span \[-2, 2\].*look normalised"),
        ({"data": (255 * X, Y)}, "divide them by 255"),
        ({"data": ((255 * X).byte(), Y)}, r"x.float\(\) / 255"),
        ({"data": (with_last(X, 1.5), Y)}, "outside the bounds"),
        ({"data": (with_last(X, torch.nan), Y)}, "inputs hold NaN"),
        ({"data": (torch.full_like(X, torch.nan), Y)}, "inputs hold NaN"),
        ({"data": (X, Y + 1)}, "run from 1 to 5, but the model has 5 classes"),
        ({"data": (X, Y - 1)}, "run from -1"),
        ({"data": (X, Y[:-1])}, "600 inputs but 599 labels"),
        ({"data": (X, torch.nn.functional.one_hot(Y))}, "one-hot"),
        ({"data": (X, Y + 0.5)}, "whole numbers"),
        ({"data": (X[:0], Y[:0])}, "at least one sample"),
        ({"data": (X[:, :7], Y)}, r"failed on .* shape \(2, 7\)"),
        ({"data": X}, "must be a pair"),
        ({"eps": 8}, "did you mean 8/255"),
        ({"norm": "L3"}, "Linf, L2, L1, L0"),
        ({"effort": "max"}, "quick, default, thorough"),
        ({"batch_size": 0}, "batch_size"),
        ({"radii": [0.2]}, "largest one as eps"),
        ({"time_limit": -1}, "time_limit"),
        ({"device": "gpu"}, "cannot be used"),
        ({"eight_bit": True}, "8-bit images themselves"),
        ({"distributed": True}, "needs out"),
        ({"distributed": True, "out": "unused"}, "needs a process group"),
        ({"surrogate": lambda x: x}, "surrogate has 20 classes"),
    ],
)
def test_bad_input_is_named_before_any_long_work(change, message):
    counting = Counting(MODEL)
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(**{"model": counting, "data": (X, Y), "eps": 0.05} | change)
    assert sum(counting.forwards) < 60


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: MODEL(x) * torch.nan, "NaN for clean input 0"),
        (lambda x: MODEL(x).argmax(1), "floating-point logits"),
        (lambda x: MODEL(x)[:, :, None].expand(-1, -1, 3), "floating-point logits"),
        (lambda x: (MODEL(x), x), r"2 tensors could be the logits.*model\(x\)\[0\]"),
        (lambda x: torch._assert(x.shape[1] == 224, "Wrong size"), "failed on .*Wrong size"),
        (lambda x, mask: x, "failed on .*mask"),
        (lambda x: None, "returned a NoneType"),
        (MODEL.state_dict(), "Load a state dict into its architecture"),
    ],
)
def test_bad_models_are_named(model, message):
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(model, (X, Y), eps=0.05)


def test_rounding_crumbs_outside_the_box_are_tolerated():
    x, y = X[:50].where(X[:50] > 0, -3e-8), Y[:50]
    result = jostle.evaluate(MODEL, (x, y), eps=0.05, effort="quick")
    assert result.survivors.equal(exact_margins(MODEL, X[:50], y, 0.05) > 0)
