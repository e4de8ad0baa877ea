"""AutoAttack's six checks, and the quirks that stay because they decide its figure."""

import sys
import warnings

import pyautoattack
import pytest
import torch
from pyautoattack.autopgd_base import APGDAttack
from torch import nn

from jostle.compat import AutoAttack
from tests.compat.toys import Recorder, admitted, problem, quick

pytestmark = pytest.mark.filterwarnings("ignore:AutoAttack")


def codes(model, x, y, edit=lambda _: None, **arguments):
    adversary = quick(AutoAttack(model, **{"eps": 0.02, "seed": 0, "device": "cpu"} | arguments))
    edit(adversary)
    adversary.run_standard_evaluation(x, y)
    return {notice.code for notice in adversary.warnings} - {"stale-schedule"}


def test_a_sound_evaluation_warns_of_nothing():
    model, x, y = problem()
    adversary = AutoAttack(model, eps=0.04, seed=0)
    adversary.square.n_queries, adversary.fab.n_iter, adversary.fab.verbose = 10, 3, True
    adversary.apgd_targeted.n_target_classes = adversary.fab.n_target_classes = 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        adversary.run_standard_evaluation(x, y)
    assert caught == adversary.warnings == []


def test_warnings_reach_python_and_the_log_even_when_quiet(tmp_path):
    model, x, y = problem()
    with pytest.warns(UserWarning, match="no-attacks"):
        codes(model, x, y, version="custom", verbose=False, log_path=tmp_path / "log")
    assert "Warning: attacks_to_run is empty" in (tmp_path / "log").read_text()


def test_random_outputs():
    model, x, y = problem()

    def noisy(inputs):
        return model(inputs + 1e-3 * torch.randn_like(inputs))

    assert codes(noisy, x, y) == {"random-model", "single-draw"}
    assert codes(noisy, x, y, version="rand") == {"single-draw"}


def test_rand_counts_one_wrong_draw():
    x, y = torch.rand(2000, 4), torch.zeros(2000, dtype=torch.long)

    def right_four_times_in_five(inputs):
        return torch.stack([torch.rand(len(inputs)) - 0.2, 0 * inputs[:, 0]], 1)

    adversary = AutoAttack(right_four_times_in_five, version="rand", seed=0, device="cpu")
    adversary.apgd.n_iter = adversary.apgd.eot_iter = 2
    _, labels = adversary.run_standard_evaluation(x, y, bs=2000, return_labels=True)
    # One draw for the clean accuracy, and one after each of the two attacks.
    assert float((labels == y).float().mean()) == pytest.approx(0.8**3, abs=0.04)


def test_rand_spares_an_input_whose_fresh_draw_is_wrong_as_pyautoattack_does():
    x, y = torch.full((4000, 4), 0.5), torch.zeros(4000, dtype=torch.long)

    def wrong_once_moved(inputs):
        moved = 100 * (inputs - 0.5).abs().sum(1)
        return torch.stack([torch.rand(len(inputs)) - 0.2, moved], 1)

    for tool in (AutoAttack, pyautoattack.AutoAttack):
        adversary = tool(wrong_once_moved, version="rand", seed=0, device="cpu")
        adversary.attacks_to_run = ["apgd-ce"]
        adversary.apgd.n_iter = adversary.apgd.eot_iter = 2
        _, labels = adversary.run_standard_evaluation(x, y, batch_size=4000)
        assert float((labels == y).float().mean()) == pytest.approx(0.8 * 0.2 * 0.8, abs=0.03)


def test_probabilities():
    model, x, y = problem()
    assert "probabilities" in codes(lambda inputs: model(inputs).softmax(1), x, y)


def test_gradients_during_inference():
    model, x, y = problem()

    def purifying(inputs):
        with torch.enable_grad():
            trial = inputs.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(model(trial).logsumexp(1).sum(), trial)
        return model(inputs + 1e-3 * gradient)

    tracer = sys.gettrace()
    assert codes(purifying, x, y) == {"dynamic-model"}
    assert sys.gettrace() is tracer
    assert codes(model, x, y) == set()  # the original's count is global, and would warn again


@pytest.mark.parametrize("classes", [3, 9])
def test_few_classes(classes):
    assert codes(*problem(classes=classes), lambda a: quick(a, targets=9)) == {"few-classes"}


def test_zero_gradients_and_squares_gain():
    model, x, y = problem()
    rounding = codes(lambda inputs: model((255 * inputs).round() / 255), x, y, eps=0.08)
    assert rounding == {"zero-gradients", "square-gain"}


def test_training_mode_stays():
    model, x, y = problem()
    wrapped, modes = nn.Sequential(model).train(), []
    wrapped.register_forward_hook(lambda module, *_: modes.append(module.training))
    assert codes(wrapped, x, y) == {"training-mode"}
    assert all(modes[1:])


def test_a_later_epsilon_does_not_reach_the_attacks():
    model, x, y = problem()
    adversary = quick(AutoAttack(model, eps=0.02))
    adversary.epsilon = 0.5
    assert admitted(x, adversary.run_standard_evaluation(x, y), eps=0.02)
    assert "stale-threat" in {notice.code for notice in adversary.warnings}
    adversary.attacks_to_run, adversary.apgd.eps = ["apgd-ce"], 0.5
    assert adversary.clean_accuracy(adversary.run_standard_evaluation(x, y), y) == 0
    assert "stale-threat" not in {notice.code for notice in adversary.warnings}


def test_an_edited_n_iter_keeps_the_checkpoints_as_in_pyautoattack():
    model, x, y = problem(hidden=64, count=8, dtype=torch.float64)
    model[-1].bias[0] += 5
    ours, theirs, y = Recorder(model), Recorder(model), 0 * y
    adversary = AutoAttack(ours, version="rand")
    adversary.attacks_to_run, adversary.apgd.n_iter, adversary.apgd.eot_iter = ["apgd-ce"], 30, 1
    adversary.seed = 0
    adversary.run_standard_evaluation(x, y)
    peer = APGDAttack(theirs, eps=0.3)
    peer.n_iter = 30
    peer.init_hyperparam(x)
    peer.attack_single_run(x, y, x_init=ours.differentiated[0])
    torch.testing.assert_close(ours.differentiated, theirs.differentiated[:30])
    assert [notice.code for notice in adversary.warnings] == ["stale-schedule"]


def test_the_large_radius_schedule_ignores_n_iter():
    model, x, y = problem(count=2)
    recorder = Recorder(model)
    adversary = AutoAttack(recorder, norm="L1", eps=1e-4)
    adversary.attacks_to_run, adversary.apgd.n_iter, adversary.apgd.n_restarts = ["apgd-ce"], 5, 1
    adversary.run_standard_evaluation(x, y)
    assert len(recorder.differentiated) == 102
    assert [notice.code for notice in adversary.warnings] == ["stale-schedule"]


@pytest.mark.parametrize(
    ("attack", "name", "value", "code"),
    [
        ("fab", "n_restarts", 3, "ignored-restarts"),
        ("apgd", "n_iters", 3, "unknown-setting"),
        ("apgd", "use_largereps", True, "unknown-setting"),
    ],
)
def test_edits_without_effect(attack, name, value, code):
    assert codes(*problem(), lambda a: setattr(getattr(a, attack), name, value)) == {code}


def test_a_radius_that_covers_the_box_runs():
    assert codes(*problem(), eps=1.0) == {"huge-radius"}
