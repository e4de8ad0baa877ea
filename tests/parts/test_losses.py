import math

import mpmath
import pytest
import torch

from jostle.parts import DLR, MIFPE, TMIFPE, CrossEntropy, Margin

ALL = [CrossEntropy(), Margin(), DLR(), MIFPE(), TMIFPE()]
INF = math.inf


def read(loss, logits, label, target=None, dtype=torch.float32):
    z = torch.tensor([logits], dtype=dtype, requires_grad=True)
    value = loss(z, torch.tensor([label]), None if target is None else torch.tensor([target]))
    return value.item(), torch.autograd.grad(value, z)[0][0]


@pytest.mark.parametrize(
    ("loss", "target", "value"),
    [
        (Margin(), None, -1),
        (Margin(), 2, -3),
        (DLR(), None, -1 / 3),
        (DLR(), 3, -4 / 3.5),
        (CrossEntropy(), None, math.log(1 + math.exp(-1) + math.exp(-3) + math.exp(-4))),
        (CrossEntropy(), 1, -math.log(math.e + 1 + math.exp(-2) + math.exp(-3))),
        (MIFPE(t=2), None, math.log(1 + math.exp(-2) + math.exp(-6) + math.exp(-8))),
    ],
)
def test_values_by_hand(loss, target, value):
    assert read(loss, [4.0, 3.0, 1.0, 0.0], 0, target)[0] == pytest.approx(value, rel=1e-5)


def test_targeted_dlr_on_three_classes_still_pulls_towards_the_last():
    assert read(DLR(), [2.0, 1.0, 0.0], 0, target=2)[1].tolist() == [-1, 0, 1]


def test_the_gradient_matches_exact_arithmetic_where_cross_entropy_underflows():
    logits = [900.0, 200.0, 150.0, 120.0, 180.0]
    assert not read(CrossEntropy(), logits, 0)[1].any()
    with mpmath.workdps(40):

        def probabilities(c):
            weights = [mpmath.exp(c * (z - 900)) for z in logits]
            return [weight / sum(weights) for weight in weights]

        def slope(t):
            return mpmath.diff(lambda u: u * (1 - probabilities(u / 700)[0]), t)

        c = mpmath.findroot(slope, 1.6) / 700
        exact = [float(c * (p - (i == 0))) for i, p in enumerate(probabilities(c))]
    assert read(TMIFPE(), logits, 0)[1].tolist() == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize(
    ("dtype", "limit"),
    [(torch.float16, 16.6355), (torch.bfloat16, 92.1886), (torch.float64, 744.4401)],
)
def test_lambda_follows_the_precision_of_the_logits(dtype, limit):
    value, gradient = read(TMIFPE(), [4.0, 2.0, 0.0], 0, target=2, dtype=dtype)
    assert value == pytest.approx(-limit, abs=1e-3)
    assert gradient[2].item() == pytest.approx(limit / 4, rel=1e-2)


@pytest.mark.parametrize("loss", [MIFPE(), TMIFPE()])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
@pytest.mark.parametrize(("label", "target"), [(0, None), (1, None), (0, 2), (1, 0)])
def test_rescaled_losses_ignore_the_scale_of_the_logits(loss, factor, label, target):
    logits = [3.0, 1.0, 0.5, -2.0]
    scaled = read(loss, [factor * z for z in logits], label, target)[1] * factor
    torch.testing.assert_close(scaled, read(loss, logits, label, target)[1], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("loss", ALL, ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("target", [None, 1])
@pytest.mark.parametrize(
    "logits",
    [
        pytest.param([2.0, 2.0, 0.0, -1.0], id="tie"),
        pytest.param([1.0, 0.0], id="two classes"),
        pytest.param([0.0, 0.0], id="two tied classes"),
        pytest.param([1.0, 0.5, 0.0], id="three classes"),
        pytest.param([1e-7, 0.0, -1.0, -2.0], id="tiny gap"),
        pytest.param([1.0, 0.0, -1.0, -1.5, -INF], id="masked class"),
    ],
)
def test_awkward_logits_give_a_finite_gradient_towards_the_rival(loss, dtype, target, logits):
    value, gradient = read(loss, logits, 0, target, dtype)
    assert math.isfinite(value)
    assert gradient.isfinite().all()
    assert gradient[1] > gradient[0]


@pytest.mark.parametrize("loss", ALL, ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("logits", [[INF, 0.0, 1.0], [0.0, -INF, -INF], [-INF, 0.0, INF]])
def test_infinite_logits_give_no_nan(loss, logits):
    assert read(loss, logits, 0)[1].isfinite().all()
