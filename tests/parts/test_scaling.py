import math

import mpmath
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import lambertw

from jostle.parts.scaling import T_FLOOR, best_scale, best_t, underflow_limit

FIGURE_2A = [2.5, -1.3, 0.8, 3.8, -0.9, 1.7, -2.1, 3.6, 0.4, -1.5]
FIGURE_2B = [1.2, -1.5, 0.5, 1.9, -1.2, 4.2, -2.3, 2.0, 0.1, -1.8]
FIGURE_2D = [1.0, 4.5, 0.3, 1.2, -1.0, 1.5, -2.5, 2.8, 0.0, -1.8]


def ratios(logits):
    ordered = torch.as_tensor(logits).sort(descending=True).values
    return (ordered[:, :1] - ordered[:, 1:]) / (ordered[:, :1] - ordered[:, 1:2])


def gain(t, rivals):
    s = (-t * rivals.double()).clamp_min_(-600).exp_().sum(1, keepdim=True)  # underflow is slow
    return t * s / (1 + s)


def test_the_floor_is_the_two_class_maximiser():
    assert float(1 + mpmath.lambertw(1 / mpmath.e)) == pytest.approx(T_FLOOR, abs=1e-15)
    assert best_t(torch.ones(1, 1)).item() == pytest.approx(T_FLOOR, abs=1e-5)


@pytest.mark.parametrize(
    ("logits", "t"), [(FIGURE_2A, 1.2737), (FIGURE_2D, 1.0797), ([1.0] + [0.0] * 9, 2.1010)]
)
def test_published_logits(logits, t):
    assert best_t(ratios([logits])).item() == pytest.approx(t, abs=1e-4)


@pytest.mark.parametrize("classes", [3, 10, 100, 1000, 21_843])
def test_tied_rivals_reach_the_lambert_bound(classes):
    bound = 1 + lambertw((classes - 1) / math.e).real
    assert best_t(torch.ones(1, classes - 1)).item() == pytest.approx(bound, rel=1e-4)


@pytest.mark.parametrize(("classes", "count"), [(3, 500), (10, 3000), (100, 1000), (2000, 40)])
@pytest.mark.parametrize("power", [1, 3])
def test_the_solver_matches_a_dense_grid(classes, count, power):
    generator = torch.Generator().manual_seed(classes)
    rivals = ratios(torch.randn(count, classes, generator=generator) ** power)
    on_grid = torch.cat([gain(t, rivals) for t in torch.linspace(0.279, 10.512, 1000)], 1).amax(1)
    assert (gain(best_t(rivals)[:, None], rivals)[:, 0] >= on_grid * (1 - 1e-4)).all()


@pytest.mark.parametrize(
    ("dtype", "subnormal", "flushed"),
    [
        (torch.float16, 16.6355, 9.704),
        (torch.bfloat16, 92.1886, 87.337),
        (torch.float32, 103.2789, 87.337),
        (torch.float64, 744.4401, 708.396),
    ],
)
def test_underflow_limits(dtype, subnormal, flushed):
    assert underflow_limit(dtype) == pytest.approx(subnormal, abs=1e-4)
    assert underflow_limit(dtype, subnormals=False) == pytest.approx(flushed, abs=1e-3)


@pytest.mark.parametrize(
    ("logits", "label", "scale"),
    [
        pytest.param(FIGURE_2A, 3, T_FLOOR / 0.2, id="not yet broken, floored"),
        pytest.param(FIGURE_2B, 3, 100 / (4.2 - 1.9), id="broken"),
        pytest.param(FIGURE_2A, 5, 100 / (3.8 - 1.7), id="target not yet reached"),
        pytest.param([2.0] + [0.0] * 9, 0, 2.1010 / 2, id="target reached"),
    ],
)
def test_the_four_scenarios(logits, label, scale):
    behind = max(logits) - torch.tensor([logits])
    assert best_scale(behind, torch.tensor([label]), 100).item() == pytest.approx(scale, rel=1e-4)


@pytest.mark.parametrize("spread", [0.1, 1, 10])
def test_many_classes_give_the_root_of_the_exact_equation(spread):
    generator = torch.Generator().manual_seed(0)
    rivals = 1 + spread * torch.randn(3, 21_000, generator=generator).abs()
    rivals[:, 0], rivals[:, 1] = 1, math.inf
    for t, row in zip(best_t(rivals).tolist(), rivals.double().clamp_max(1e6), strict=True):

        def slope_of_log_gain(t, row=row):
            weights = (-t * row).exp()
            return float(1 / t - weights.dot(row) / weights.sum() / (1 + weights.sum()))

        assert t == pytest.approx(brentq(slope_of_log_gain, 0.3, 11), rel=2e-4)


def test_a_row_of_nan_among_many_classes_harms_no_other():
    rivals = torch.ones(2, 999).index_fill(0, torch.tensor(0), math.nan)
    assert best_t(rivals)[1].item() == pytest.approx(1 + lambertw(999 / math.e).real, rel=1e-4)
