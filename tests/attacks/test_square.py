import pytest
import torch
from pyautoattack.square import SquareAttack

from jostle import InputError
from jostle.attacks import Square
from jostle.attacks.square import _draws
from jostle.attacks.square_windows import Canvas
from jostle.streams import Streams
from tests.compat.toys import (
    NORMS,
    Recorder,
    admitted,
    exact_distances,
    fooled,
    problem,
    radius,
    tidy_l1_projection,
)


def lend_our_draws(monkeypatch, peer, norm, queries, tiles):
    """Make the peer draw, in its own order, what jostle draws for sample 0 at seed 0."""
    streams = Streams.of(0, torch.tensor([0])).fork(0)
    start, corners, signs, turns = streams.fork(0), [], [], []
    if norm == "Linf":
        signs.append(start.signs(3 * 10))
    else:
        turns += (1 - start.fork(0).uniform(tiles)[0]).tolist()
        signs += start.fork(1).signs(3 * tiles).view(3, tiles).unbind(1)
    for query in range(queries):
        draws = _draws(streams, torch.tensor([query]), 8)[0]
        corners += draws[: 2 if norm == "Linf" else 4].tolist()
        turns.append(1 - float(draws[4]))
        signs.append((draws[5:] - 0.5).sign())
    peer.random_int = lambda low, high: int(corners.pop(0) * high)
    peer.random_choice = lambda shape: signs.pop(0).reshape(shape)
    monkeypatch.setattr(torch, "rand", lambda _: turns.pop(0))


# Not L1 with small windows: one that holds only rounding errors has them scaled to norm 1.
@pytest.mark.parametrize(
    ("norm", "eps", "rescale"),
    [
        ("Linf", 0.1, False),
        ("Linf", 0.1, True),
        ("L2", 0.5, False),
        ("L2", 0.5, True),
        ("L1", 5.0, False),
    ],
)
def test_proposes_what_pyautoattack_proposes(norm, eps, rescale, monkeypatch):
    model, x, y = problem((3, 10, 10), count=1, hidden=32, dtype=torch.float64)
    model[-1].bias[y] += 10
    ours, theirs = Recorder(model), Recorder(model)
    Square(queries=60, rescale=rescale)(ours, x, y, eps=eps, norm=norm)

    peer = SquareAttack(theirs, norm, 60, eps, resc_schedule=rescale, device="cpu")
    peer.init_hyperparam(x)
    lend_our_draws(monkeypatch, peer, norm, 60, tiles=25)
    monkeypatch.setattr("pyautoattack.square.L1_projection", tidy_l1_projection)
    peer.attack_single_run(x, y)
    assert len(theirs.calls) == 61
    torch.testing.assert_close(ours.calls, theirs.calls, rtol=0, atol=1e-3)


@pytest.mark.parametrize("shape", [(12,), (2, 6)])
@pytest.mark.parametrize(("norm", "slack"), [("Linf", 1.01), ("L2", 1.5), ("L1", 1.5)])
def test_nears_a_linear_models_exact_radius_without_gradients(norm, slack, shape):
    model, x, y = problem(shape, classes=2)
    eps = slack * exact_distances(model, x, y, norm).view(-1, *[1] * len(shape))
    examples = Square(queries=400, rescale=True)(
        lambda inputs: model(inputs).numpy(), x, y, eps=eps, norm=norm
    )
    assert admitted(x, examples, eps=eps, norm=norm)
    assert fooled(model, examples, y).all()


@pytest.mark.parametrize("side", [4, 12, 14, 18])
@pytest.mark.parametrize("norm", ["L2", "L1"])
def test_starts_on_the_sphere_at_sizes_where_the_original_fails(norm, side):
    model, x, y = problem((3, side, side))
    x, recorder = x / 2 + 0.25, Recorder(model)
    Square(queries=1)(recorder, x, y, eps=0.2, norm=norm)
    lengths = (recorder.calls[0] - x).flatten(1).norm(int(norm[1]), dim=1)
    torch.testing.assert_close(lengths, torch.full_like(lengths, 0.2), rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("shape", "canvas"),
    [
        ((3, 32, 32), (3, 32, 32)),
        ((28, 28), (1, 28, 28)),
        ((3, 4, 8, 64), (12, 8, 64)),
        ((20,), (1, 1, 20)),
        ((2, 50), (2, 1, 50)),
        ((3, 4, 4), (3, 1, 16)),
    ],
)
def test_sees_any_shape_as_channels_by_height_by_width(shape, canvas):
    assert Canvas.of(shape) == Canvas(*canvas)


@pytest.mark.parametrize("norm", NORMS)
def test_a_sample_costs_nothing_after_its_success(norm):
    model, x, y = problem()
    recorder = Recorder(model)
    Square(queries=50)(recorder, x, (y + 1) % 10, eps=radius(norm, (16,), 1e-3), norm=norm)
    assert len(recorder.calls) == 1  # the start


@pytest.mark.parametrize("settings", [{"queries": 0}, {"p_init": 0}, {"p_init": 1.5}])
def test_refuses_bad_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Square(**settings)
