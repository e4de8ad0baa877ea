"""The interface, and the original's crashes and side effects."""

import inspect

import pyautoattack
import pytest
import torch
from torch import nn

from jostle import InputError
from jostle.compat import AutoAttack
from jostle.evaluation.evaluate import evaluate
from tests.compat.toys import (
    NORMS,
    Recorder,
    admitted,
    exact_distances,
    fooled,
    problem,
    quick,
    short_of_memory,
)
from tests.reference import case, needs_shared

pytestmark = pytest.mark.filterwarnings("ignore:AutoAttack")


def test_takes_the_originals_arguments_in_their_order():
    def names(function):
        return " ".join(list(inspect.signature(function).parameters)[1:])

    assert names(AutoAttack.__init__).startswith(
        "model norm eps seed verbose attacks_to_run version is_tf_model device log_path"
    )
    assert names(AutoAttack.run_standard_evaluation).startswith(
        "x_orig y_orig bs return_labels state_path"
    )


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("version", ["standard", "plus", "rand", "custom"])
def test_versions_have_pyautoattacks_settings(version, norm):
    model, _, _ = problem()
    ours = AutoAttack(model, norm=norm, version=version)
    theirs = pyautoattack.AutoAttack(model, norm=norm, version=version)
    assert ours.attacks_to_run == (theirs.attacks_to_run or [])
    for attack in ("apgd", "apgd_targeted", "fab", "square"):
        settings = getattr(ours, attack)._values()
        assert settings == {name: getattr(getattr(theirs, attack), name) for name in settings}


@pytest.mark.parametrize(
    ("norm", "eps", "classes"),
    [("Linf", 0.04, 10), ("Linf", 0.08, 2), ("L2", 0.24, 3), ("L1", 0.6, 2), ("L1", 0.3, 10)],
)
def test_leaves_exactly_the_robust_points_of_a_linear_model(norm, eps, classes):
    model, x, y = problem(classes=classes)
    distances = exact_distances(model, x, y, norm)
    y[0] = (y[0] + 1) % classes
    adversary = quick(AutoAttack(model, norm, eps, seed=0), targets=9)
    examples, labels = adversary.run_standard_evaluation(x, y, return_labels=True)

    broken = (examples != x).any(1)
    assert admitted(x, examples, eps=eps, norm=norm)
    assert torch.equal(labels, model(examples).argmax(1))
    assert torch.equal(broken[1:], labels[1:] != y[1:])
    assert not broken[0]
    assert 0 < broken.sum() < len(x) - 1
    assert not broken[distances > eps].any()
    assert broken[1:][distances[1:] < eps / 1.06].all()


@needs_shared
def test_breaks_the_same_real_images_as_pyautoattack():
    model, (x, y), threat = case("cifar10_cnn_adv", 10)
    ours, theirs = (
        tool(model, **threat, seed=0, version="custom", attacks=["apgd-t"])
        for tool in (AutoAttack, pyautoattack.AutoAttack)
    )
    ours.apgd_targeted.n_target_classes = theirs.apgd_targeted.n_target_classes = 1
    wrong = [tool.run_standard_evaluation(x, y)[1] != y for tool in (ours, theirs)]
    assert wrong[0].sum() > fooled(model, x, y).sum()
    assert torch.equal(*wrong)


def test_one_argument_switches_to_jostles_search(tmp_path):
    model, x, y = problem()
    expected = evaluate(model, (x, y), eps=1.0, norm="L2", seed=3, batch_size=250)
    recorder = Recorder(model)
    adversary = AutoAttack(recorder, "L2", 1.0, seed=3, version="jostle")
    calls = []
    for _ in range(2):
        recorder.calls.clear()
        examples, labels = adversary.run_standard_evaluation(x, y, 250, True, tmp_path / "run")
        assert torch.equal(examples, expected.adversarial)
        assert torch.equal(labels, model(examples).argmax(1))
        assert adversary.warnings == list(expected.warnings)
        calls.append(len(recorder.calls))
    assert calls[1] < calls[0]  # the second call resumed
    assert list(adversary.run_standard_evaluation_individual(x, y)) == ["jostle"]


def test_returns_a_pair_to_scripts_that_spell_as_pyautoattack_does():
    model, x, y = problem()
    plain = AutoAttack(model, version="custom")
    spelled = AutoAttack(model, version="custom", attacks=[])
    assert isinstance(plain.run_standard_evaluation(x, y, bs=4), torch.Tensor)
    assert isinstance(plain.run_standard_evaluation(x, y, batch_size=4), tuple)
    assert isinstance(spelled.run_standard_evaluation(x, y), tuple)
    assert isinstance(spelled.run_standard_evaluation(x, y, return_labels=False), torch.Tensor)


def test_each_attack_alone_leaves_the_adversary_as_it_was():
    model, x, y = problem()
    adversary = quick(AutoAttack(model, eps=0.04, seed=0, version="plus"))
    names = list(adversary.attacks_to_run)
    adversary.apgd.n_restarts = adversary.fab.n_restarts = 2
    results = adversary.run_standard_evaluation_individual(x, y, return_labels=True)
    assert list(results) == adversary.attacks_to_run == names
    assert adversary.verbose
    assert adversary.fab.n_restarts == 2
    adversary.attacks_to_run = ["square"]
    assert torch.equal(results["square"][0], adversary.run_standard_evaluation(x, y))
    assert all((labels != y).any() for _, labels in results.values())


def test_results_follow_the_seed_and_not_the_batch_size():
    model, x, y = problem(dtype=torch.float64)

    def run(seed, bs):
        adversary = quick(AutoAttack(model, eps=0.04, seed=seed))
        adversary.attacks_to_run = ["square", "apgd-ce"]
        return adversary.run_standard_evaluation(x, y, bs)

    assert torch.equal(run(0, 3), run(0, 250))
    assert not torch.equal(run(0, 250), run(1, 250))
    assert not torch.equal(run(None, 250), run(None, 250))


def test_goes_on_in_smaller_batches_when_memory_runs_out():
    model, x, y = problem(count=40, dtype=torch.float64)

    def run(net):
        adversary = quick(AutoAttack(net, eps=0.04, seed=0, device="cpu"), targets=1)
        examples = adversary.run_standard_evaluation(x, y)
        return examples, adversary.apgd.perturb(x, y, True), adversary.clean_accuracy(examples, y)

    torch.testing.assert_close(run(short_of_memory(model)), run(model))


def test_leaves_no_trace():
    linear, x, y = problem()
    model = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.01), linear.requires_grad_()).train()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    inputs, random_state = x.clone(), torch.get_rng_state()
    with torch.inference_mode():
        examples = quick(AutoAttack(model, eps=1e-3)).run_standard_evaluation(x, y)
    assert not examples.requires_grad
    assert torch.equal(x, inputs)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_does_not_write_into_the_models_outputs():
    model, x, y = problem()
    outputs = []

    def keeping(inputs):
        logits = model(inputs)
        outputs.append((logits, logits.detach().clone()))
        return logits

    quick(AutoAttack(keeping, eps=0.01, device="cpu")).run_standard_evaluation(x, y)
    assert all(torch.equal(*pair) for pair in outputs)


def test_an_example_that_the_model_does_not_confirm_is_dropped():
    model, x, y = problem()

    def wrong_only_while_attacked(inputs):
        return -model(inputs) if inputs.requires_grad else model(inputs)

    adversary = AutoAttack(wrong_only_while_attacked, eps=1e-5, version="rand", device="cpu")
    assert torch.equal(quick(adversary).run_standard_evaluation(x, y), x)


def test_a_tie_is_decided_by_argmax():
    x, y = torch.full((2, 1), 0.6), torch.tensor([1, 1])

    def model(inputs):
        return torch.cat([0 * inputs, (inputs - 0.5).relu()], 1)

    adversary = quick(AutoAttack(model, eps=0.2, device="cpu"))
    assert adversary.run_standard_evaluation(x, y, return_labels=True)[1].tolist() == [0, 0]


def test_edited_settings_decide_the_passes():
    model, x, y = problem(count=3)
    recorder = Recorder(model)
    adversary = AutoAttack(recorder, eps=1e-6)
    adversary.apgd.n_restarts, adversary.apgd.n_iter, adversary.apgd.eot_iter = 2, 3, 5
    adversary.apgd_targeted.n_target_classes, adversary.apgd_targeted.n_iter = 2, 4
    adversary.fab.n_target_classes, adversary.fab.n_iter, adversary.fab.n_restarts = 3, 2, 7
    adversary.square.n_queries = 1
    adversary.run_standard_evaluation(x, y)
    assert len(recorder.differentiated) == 2 * 3 * 5 + 2 * 4 + 3 * 2
    before, recorder.calls = len(recorder.calls), []
    adversary.square.n_queries, adversary.square.n_restarts = 10, 2
    adversary.run_standard_evaluation(x, y)
    assert len(recorder.calls) - before == 2 * 11 - 2


def test_logs_the_accuracy(tmp_path, capsys):
    model, x, y = problem()
    adversary = quick(AutoAttack(model, eps=0.04, log_path=tmp_path / "logs" / "run.txt"))
    accuracy = adversary.clean_accuracy(adversary.run_standard_evaluation(x, y), y, bs=5)
    for text in (capsys.readouterr().out, adversary.log_path.read_text()):
        assert "initial accuracy: 100.00%" in text
        assert f"robust accuracy: {accuracy:.2%}" in text
    adversary.verbose = False
    adversary.run_standard_evaluation(x, y)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attacks_to_run": ["square"]}, "custom"),
        ({"attacks": ["fab"], "attacks_to_run": ["fab"], "version": "custom"}, "one of them"),
        ({"attacks": "square", "version": "custom"}, "list"),
        ({"attacks": ["pgd"], "version": "custom"}, "apgd-ce"),
        ({"version": "fast"}, "standard"),
        ({"norm": "L0"}, "Linf"),
        ({"eps": -1}, "eps"),
        ({"is_tf_model": True}, "TensorFlow"),
        ({"device": "gpu"}, "such as cpu or cuda"),
    ],
)
def test_refuses_bad_arguments(arguments, message):
    model, x, y = problem()
    with pytest.raises(InputError, match=message):
        AutoAttack(model, **arguments).run_standard_evaluation(x, y)


def test_refuses_bad_data():
    model, x, y = problem()
    with pytest.raises(InputError, match="normalised"):
        AutoAttack(model).run_standard_evaluation(4 * x - 2, y)
    with pytest.raises(InputError, match="10 classes"):
        AutoAttack(model).run_standard_evaluation(x, y + 10)


def test_cuda_is_only_missed_when_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    model, x, y = problem()
    assert AutoAttack(lambda inputs: model(inputs)).clean_accuracy(x, y) == 1
    with pytest.raises(InputError, match="'cuda:99' cannot be used"):
        AutoAttack(model, device=99).clean_accuracy(x, y)
