import pytest
import torch
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted

from jostle import InputError
from jostle.attacks import APGD, apgd_rgd
from jostle.attacks.apgd_control import checkpoints
from jostle.parts import DLR, CrossEntropy
from jostle.parts.logits import lead
from jostle.parts.losses import RivalMargin
from jostle.threat import L1, LINF
from tests.compat.toys import NORMS, Recorder, admitted, exact_distances, fooled, problem, radius


def path(attack, model, x, y, **threat):
    recorder = Recorder(model)
    attack(recorder, x, y, **threat)
    return torch.stack(recorder.differentiated)


def share_that_agrees(ours, theirs):
    """Of the samples. A near tie between two losses may send a few of them different ways."""
    gaps = (ours - torch.stack(theirs)[: len(ours)]).abs().amax((0, 2))
    return float((gaps < 1e-4).float().mean())


@pytest.fixture
def robust_problem(monkeypatch):
    """Labels that stay on top: from the third rank, DLR is flat and its gradient mere rounding."""
    # The peer counts the rounding errors of its own projection as changed coordinates.
    monkeypatch.setattr("pyautoattack.autopgd_base.L0_norm", lambda d: (d.abs() > 1e-6).sum(1))
    model, x, y = problem((24,), hidden=64, dtype=torch.float64)
    return lambda inputs: model(inputs) + 4 * torch.eye(10)[y[: len(inputs)]], x, y


def test_checkpoints_are_the_papers():
    assert list(checkpoints(100, 100, LINF)) == [22, 41, 57, 70, 80, 87, 93, 99]
    assert list(checkpoints(100, 100, L1)) == list(range(4, 101, 4))


@pytest.mark.parametrize("loss", ["ce", "dlr", "dlr-targeted"])
@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.3), ("L2", 1.0), ("L1", 3.0)])
def test_visits_the_points_that_pyautoattack_visits(norm, eps, loss, robust_problem, monkeypatch):
    model, x, y = robust_problem
    targets = model(x).argsort(1)[:, -2] if loss == "dlr-targeted" else None
    attack = APGD(loss=CrossEntropy() if loss == "ce" else DLR(), steps=50)
    ours = path(attack, model, x, y, eps=eps, norm=norm, targets=targets)

    recorder = Recorder(model)
    kind = APGDAttack if targets is None else APGDAttack_targeted
    peer = kind(recorder, n_iter=50, norm=norm, eps=eps * (1 if norm == "Linf" else 1 - 4e-6))
    peer.loss, peer.y_target = loss, targets
    peer.init_hyperparam(x)
    # Under L1, an explicit start would switch the peer to its large-radius rules.
    monkeypatch.setattr(torch, "randn", lambda _: ours[0] - x)
    peer.attack_single_run(x, y, x_init=None if norm == "L1" else ours[0])

    assert len(ours) == 50
    assert share_that_agrees(ours, recorder.differentiated) >= 0.8


def test_large_radii_follow_pyautoattack(robust_problem, monkeypatch):
    model, x, y = robust_problem
    ours = path(APGD(steps=30, large_radii=True), model, x, y, eps=1.5, norm="L1")

    recorder, eps = Recorder(model), 1.5 * (1 - 4e-6)
    peer = APGDAttack(recorder, norm="L1", eps=eps)
    peer.init_hyperparam(x)
    monkeypatch.setattr(torch, "randn_like", lambda _: ours[0] - x)
    peer.decr_eps_pgd(x, y, [3 * eps, 2 * eps, eps], [9, 9, 12])

    assert len(ours) == 32
    assert share_that_agrees(ours, recorder.differentiated) >= 0.8


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("norm", ["Linf", "L2"])
def test_finds_a_linear_models_exact_radius_in_the_box(norm, classes):
    model, x, y = problem(classes=classes)
    eps = 1.05 * exact_distances(model, x, y, norm)[:, None]
    examples = APGD(loss=RivalMargin(), rivals=9, stop_early=True)(model, x, y, eps=eps, norm=norm)
    assert admitted(x, examples, eps=eps, norm=norm)
    assert fooled(model, examples, y).all()


@pytest.mark.parametrize("loss", [CrossEntropy(), DLR()])
@pytest.mark.parametrize("norm", NORMS)
def test_lowers_a_linear_margin_by_about_the_radius_times_the_dual_norm(norm, loss):
    model, x, y = problem(classes=2)
    examples = APGD(loss=loss)(model, x, y, eps=0.2, norm=norm, bounds=(-torch.inf, torch.inf))
    normal = model[1].weight.diff(dim=0).abs()
    drop = (lead(model(x), y) - lead(model(examples), y)) / 0.2
    most = {"Linf": normal.sum(), "L2": normal.norm(), "L1": normal.max()}[norm]
    # Equal steps on a few coordinates cancel in the projection: L1 can rest on any mix of them.
    least = normal.topk(3).values.min() if norm == "L1" else most
    assert 0.999 * least <= drop.min() <= drop.max() <= 1.001 * most


def test_success_at_a_large_radius_neither_counts_nor_stops_the_run():
    model, x, y = problem(classes=2)
    eps = 0.9 * exact_distances(model, x, y, "L1")[:, None]
    attack = APGD(steps=10, large_radii=True, stop_early=True)
    points = path(attack, model, x, y, eps=eps, norm="L1")
    assert fooled(model, points[3], y).all()
    assert points.shape[:2] == (12, len(x))


def test_draws_average_away_the_noise():
    model, x, y = problem(classes=2)

    def noisy(inputs):
        return model(inputs) + 10 * ((inputs - inputs.detach())[..., None] * noise()).sum(1)

    def noise():
        return torch.randn(1, 16, 2)

    def agreement(draws):
        recorder = Recorder(noisy)
        APGD(loss=DLR(), steps=1, draws=draws)(recorder, x, y, eps=0.01)
        steepest = (model[1].weight[1 - y] - model[1].weight[y]).sign()
        return ((recorder.calls[-1] - x).sign() == steepest).float().mean()

    assert agreement(1) < 0.7 < 0.8 < agreement(400)


def test_apgd_rgd_opens_with_two_hidden_steps():
    model, x, y = problem(hidden=32)
    eps, step = 0.05, 0.3

    def gradient(point):
        point = point.clone().requires_grad_()
        return torch.autograd.grad(CrossEntropy()(model(point), y).sum(), point)[0]

    def clip(point):
        return point.clamp(x - eps, x + eps).clamp(0, 1)

    first = x + step * gradient(x)
    second = first + 0.75 * step * gradient(clip(first)) + 0.25 * (first - x)
    before, now = clip(first), clip(second)
    pushed = clip(now + 2 * eps * gradient(now).sign())
    third = clip(now + 0.75 * (pushed - now) + 0.25 * (now - before))

    points = path(apgd_rgd(step=step), model, x, y, eps=eps)
    torch.testing.assert_close(points[:4], torch.stack([x, before, now, third]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: APGD(steps=0), "steps"),
        (lambda: APGD(draws=0), "draws"),
        (lambda: APGD(loss=DLR), "parentheses"),
        (lambda: APGD(loss="ce"), "jostle.parts"),
        (lambda: apgd_rgd(step=0), "step"),
        (lambda: APGD(large_radii=True)(*problem(), eps=radius("L2", (16,)), norm="L2"), "L1"),
    ],
)
def test_refuses_bad_settings(make, message):
    with pytest.raises(InputError, match=message):
        make()
