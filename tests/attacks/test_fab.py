import numpy as np
import pytest
import torch
from pyautoattack.fab_pt import FABAttack_PT
from scipy.optimize import linprog, minimize

from jostle import InputError
from jostle.attacks import FAB
from jostle.attacks.fab_planes import Planes
from jostle.threat import parse_norm
from tests.compat.toys import NORMS, Recorder, admitted, exact_distances, fooled, problem


def solver_length(normal, height, point, norm):
    """The shortest move onto the plane within [0, 1], by linear or quadratic programming."""
    width, box = len(point), list(zip(-point, 1 - point, strict=True))
    if norm == "L2":
        plane = {"type": "eq", "fun": lambda d: normal @ d + height, "jac": lambda _: normal}
        square = minimize(
            lambda d: (d @ d, 2 * d), 0 * point, jac=True, bounds=box, constraints=plane, tol=1e-14
        )
        return square.fun**0.5
    eye = np.eye(width)
    caps = eye if norm == "L1" else np.ones((width, 1))
    count = caps.shape[1]
    return linprog(
        np.r_[np.zeros(width), np.ones(count)],
        np.block([[eye, -caps], [-eye, -caps]]),
        np.zeros(2 * width),
        [np.r_[normal, np.zeros(count)]],
        [-height],
        box + [(0, None)] * count,
    ).fun


def planes_and_points(norm, rows, width):
    generator = torch.Generator().manual_seed(0)
    normal = torch.randn(rows, width, generator=generator, dtype=torch.float64) ** 3
    normal[:, 0] = 0
    points = torch.rand(rows, width, generator=generator, dtype=torch.float64)
    points = (1.4 * points - 0.2).clamp(0, 1)
    ones = torch.ones_like(points)
    reach = (normal.abs() * torch.where(normal > 0, points, 1 - points)).sum(1, keepdim=True)
    return Planes(normal, 0 * ones, ones, parse_norm(norm), ones), normal, points, reach


@pytest.mark.parametrize("norm", NORMS)
def test_projection_is_the_solvers(norm):
    planes, normal, points, reach = planes_and_points(norm, 8, 30)
    height = reach * torch.linspace(0.01, 0.99, 8)[:, None]
    move = planes.move(points, height)
    rows = zip(normal.numpy(), height[:, 0].numpy(), points.numpy(), strict=True)
    shortest = torch.tensor([solver_length(*row, norm) for row in rows], dtype=torch.float64)
    torch.testing.assert_close(parse_norm(norm).size(move)[:, 0], shortest, rtol=1e-5, atol=0)
    torch.testing.assert_close((normal * move).sum(1, keepdim=True), -height)
    torch.testing.assert_close(points + move, (points + move).clamp(0, 1))


@pytest.mark.parametrize("norm", NORMS)
def test_projection_converges_on_large_inputs(norm):
    planes, normal, points, reach = planes_and_points(norm, 4, 50_000)
    height = reach * torch.tensor([[1e-4], [0.1], [0.9], [0.99]])
    torch.testing.assert_close((normal * planes.move(points, height)).sum(1, keepdim=True), -height)


@pytest.mark.parametrize("norm", NORMS)
def test_a_plane_out_of_reach_sends_every_useful_coordinate_to_the_wall(norm):
    planes, normal, points, reach = planes_and_points(norm, 4, 30)
    walls = (normal < 0).double().where(normal != 0, points)
    torch.testing.assert_close(points + planes.move(points, 1.5 * reach), walls)


@pytest.mark.parametrize("rivals", [0, 1])
@pytest.mark.parametrize("norm", NORMS)
def test_visits_the_points_that_pyautoattack_visits(norm, rivals):
    model, x, y = problem((1, 5, 5), hidden=64)
    ours, theirs = Recorder(model), Recorder(model)
    FAB(steps=8, rivals=rivals)(ours, x, y, eps=1e-6, norm=norm)
    peer = FABAttack_PT(theirs, norm=norm, n_iter=8, eps=1e-6, device="cpu")
    peer.target_class = 2
    peer.attack_single_run(x, y, is_targeted=bool(rivals))
    gaps = (torch.stack(ours.differentiated) - torch.stack(theirs.differentiated)).abs()
    assert (gaps.amax((0, 2, 3, 4)) < 1e-4).float().mean() >= 0.9


@pytest.mark.parametrize("attack", [FAB(steps=20), FAB(steps=40, rivals=9, random_start=True)])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("norm", NORMS)
def test_finds_a_linear_models_exact_radius(norm, classes, attack):
    model, x, y = problem(classes=classes)
    eps = 1.06 * exact_distances(model, x, y, norm)[:, None]
    examples = attack(model, x, y, eps=eps, norm=norm)
    assert admitted(x, examples, eps=eps, norm=norm)
    assert fooled(model, examples, y).all()


def test_spreads_the_move_by_each_features_radius():
    model, x, y = problem(classes=2)
    scales = torch.logspace(-2, 0, 16)
    normal, margin = model[1].weight[0] - model[1].weight[1], model(x).diff().abs()
    eps = 1.06 * margin / (normal.abs() @ scales) * scales
    examples = FAB(steps=5)(model, x, y, eps=eps, bounds=(-torch.inf, torch.inf))
    assert fooled(model, examples, y).all()


def test_success_outside_the_ball_does_not_end_the_walk():
    model, x, y = problem(classes=2)
    recorder = Recorder(model)
    FAB(steps=5)(recorder, x, y, eps=0.9 * exact_distances(model, x, y, "L2")[:, None], norm="L2")
    assert any(fooled(model, points, y).all() for points in recorder.calls)
    assert [len(points) for points in recorder.differentiated] == [len(x)] * 5


def test_a_flat_model_leaves_the_inputs_alone():
    _, x, y = problem(classes=3)
    examples = FAB(steps=3)(lambda v: 0 * v[:, :3] + torch.eye(3)[0], x, 0 * y, eps=0.1)
    assert torch.equal(examples, x)


def test_refuses_bad_settings():
    with pytest.raises(InputError, match="rivals"):
        FAB(rivals=-1)
