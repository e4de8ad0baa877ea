import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from jostle import InputError
from jostle.threat import Threat
from jostle.threat.grids import Grid
from tests.checks import distances

ROWS = torch.arange(6)


def inputs(seed, features):
    generator = torch.Generator().manual_seed(seed)
    x = (1.4 * torch.rand(6, features, generator=generator) - 0.2).clamp(0, 1)
    return x, x + torch.randn(x.shape, generator=generator)


def test_no_grey_level_leaves_the_ball():
    x, eps = (torch.arange(256.0) / 255)[None], 8 / 255
    assert ((x + eps).double() - x.double() > eps).sum() >= 48  # the naive bound does
    region = Threat.build(x.shape, eps).around(x, torch.tensor([0]))
    for limit, outward, end in ((region.low, -1.0, 0), (region.high, 2.0, 1)):
        assert distances(x, limit) <= eps
        further = limit.nextafter(torch.tensor(outward))
        assert (((further.double() - x.double()).abs() > eps) | (limit == end)).all()


@given(
    limit=st.floats(allow_nan=False) | st.floats(-2, 2) | st.floats(-1e-44, 1e-44),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32]),
    direction=st.sampled_from([-1, 1]),
)
@settings(max_examples=500)
def test_limits_round_to_the_nearest_number_inside(limit, dtype, direction):
    rounded = Grid(dtype).round_toward(torch.tensor([limit], dtype=torch.float64), direction)
    further = rounded.nextafter(torch.tensor(-direction * torch.inf, dtype=dtype))
    assert direction * float(rounded) >= direction * limit
    assert direction * float(further) < direction * limit or further == rounded


@given(
    norm=st.sampled_from(["Linf", "L2", "L1"]),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    eps=st.floats(1e-6, 0.99),
    features=st.sampled_from([1, 7, 3072]),
    seed=st.integers(0, 99),
)
def test_snapped_points_are_exactly_inside(norm, dtype, eps, features, seed):
    x, wanted = inputs(seed, features)
    x = x.to(dtype)
    threat = Threat.build(x.shape, eps, norm)
    region = threat.around(x, ROWS)
    for move in (region.clip, region.project):
        stored = region.snap(move(wanted.to(region.center))).to(dtype)
        assert (distances(x, stored, norm) <= eps).all()
        assert ((stored >= 0) & (stored <= 1)).all()
        assert threat.admits(x, stored, ROWS).all()


@pytest.mark.parametrize(("norm", "eps"), [("L2", 0.9), ("L1", 1.5)])
def test_projection_matches_a_general_solver(norm, eps):
    x, wanted = inputs(0, 12)
    ours = Threat.build(x.shape, eps, norm).around(x, ROWS).project(wanted)
    power = {"L2": 2, "L1": 1}[norm]
    for center, goal, point in zip(x.double().numpy(), wanted.double().numpy(), ours, strict=True):
        sign, length = np.sign(goal - center), np.abs(goal - center)
        solved = minimize(
            lambda m, length=length: ((m - length) ** 2).sum(),
            np.zeros(12),
            method="SLSQP",
            bounds=[(0, room) for room in np.where(sign > 0, 1 - center, center)],
            constraints={"type": "ineq", "fun": lambda m: eps**power - (m**power).sum()},
            tol=1e-12,
        )
        np.testing.assert_allclose(point, center + sign * solved.x, atol=1e-4)


def test_the_exact_check_rejects_each_kind_of_violation():
    x = torch.tensor([[0.5, 1.0, 0.2]]).expand(6, 3)
    threat = Threat.build(x.shape, 0.25, mask=[1, 1, 0])
    just_outside = float(torch.tensor(0.75).nextafter(torch.tensor(1.0)))
    candidates = torch.tensor(
        [
            [0.75, 0.75, 0.2],
            [just_outside, 1.0, 0.2],
            [0.5, 1.01, 0.2],
            [0.5, 1.0, 0.21],
            [torch.nan, 1.0, 0.2],
            [0.5, 1.0, 0.2],
        ]
    )
    assert threat.admits(x, candidates, ROWS).tolist() == [True, False, False, False, False, True]


def test_eight_bit_examples_are_measured_in_levels():
    x = (torch.arange(6.0)[:, None] * 40) / 255
    threat = Threat.build(x.shape, 8 / 255, eight_bit=True)
    for levels, allowed in ((8, True), (9, False), (3.5, False)):
        assert (threat.admits(x, (x * 255 + levels) / 255, ROWS) == allowed).all()


@pytest.mark.parametrize(
    ("given_shape", "table"),
    [
        ((), (1, 1)),
        ((5,), (5, 1)),
        ((3, 1, 1), (1, 48)),
        ((5, 1, 4, 4), (5, 48)),
        ((5, 1, 1, 1), (5, 1)),
    ],
)
def test_shapes_of_eps(given_shape, table):
    assert Threat.build((5, 3, 4, 4), torch.full(given_shape, 0.1)).eps.shape == table


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((5, 5), {"eps": [0.1] * 5}, "fits both"),
        ((5, 3, 4, 4), {"eps": [0.1] * 4}, "has shape"),
        ((5, 3), {"eps": [0.1] * 3, "norm": "L2"}, "needs norm='Linf'"),
        ((5, 3), {"eps": 0.1, "mask": [0, 0.5, 1]}, "only 1"),
        ((5, 3), {"eps": -0.1}, "0 or above"),
        ((5, 3), {"eps": float("nan")}, "finite"),
        ((5, 3), {"eps": "big"}, "must be a number"),
        ((5, 3), {"eps": 0.1, "bounds": (1, 0)}, "lower one first"),
        ((5, 3072), {"eps": 128, "norm": "L2"}, "128/255"),
    ],
)
def test_bad_threats_are_refused(shape, arguments, message):
    with pytest.raises(InputError, match=message):
        Threat.build(shape, **arguments)
