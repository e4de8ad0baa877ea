"""Whatever the device, and whatever the caller has set up for it, the verdicts are the CPU's."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import jostle
from jostle.attacks import APGD, FAB, Square, pgd
from jostle.cli.sources import load_sources
from jostle.models.tf32 import without_tf32
from jostle.transfer import measure
from tests.checks import assert_backed, codes
from tests.devices.emulation import emulated

EPS = 0.01


def quick(model, x, y, **options):
    return jostle.evaluate(model, (x, y), eps=EPS, effort="quick", **options)


def assert_as_on_the_cpu(result, case):
    expected = quick(*case)
    assert 0 < expected.robust_accuracy < 1
    assert (result.verdicts, codes(result)) == (expected.verdicts, codes(expected))


class Moving(nn.Module):
    """Takes its inputs to the current GPU, as older code does."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, x):
        return self.model(x.cuda() + torch.zeros(1, device="cuda"))


def test_the_current_gpu_is_the_models(case, gpu):
    model, x, y = case
    with without_tf32():
        result = quick(Moving(copy.deepcopy(model).to(gpu)), x.to(gpu), y.to(gpu))
    assert torch.cuda.current_device() == 0
    assert result.adversarial.device == torch.device(gpu)
    assert_as_on_the_cpu(result, case)


def test_a_default_device_reaches_the_model_and_not_the_bookkeeping(case, gpu):
    model, x, y = case
    on_gpu, attack = copy.deepcopy(model).to(gpu), APGD(steps=3)
    expected = measure({"a": model}, (x, y), eps=EPS, attack=attack).fooled["a", "a"]

    def creating(x):
        return on_gpu(x.to(gpu)) + torch.zeros(3)

    with torch.device(gpu), without_tf32():
        examples = attack(creating, x.to(gpu), y, eps=EPS)
        matrix = measure({"a": creating}, (x.to(gpu), y), eps=EPS, attack=attack)
        assert torch.empty(0).device == torch.device(gpu)
    assert matrix.fooled["a", "a"].equal(expected)
    assert (model(examples.cpu()).argmax(1) != y).equal(expected)


@pytest.mark.filterwarnings("ignore:.*stale-schedule")
def test_every_way_in_sets_a_default_device_aside(case, tmp_path):
    """A tensor on the meta device has no values, so any that jostle makes there raises."""
    model, x, y = case

    def own_loss(logits, labels, targets):
        assert torch.empty(0).is_meta
        return nn.functional.cross_entropy(logits, labels, reduction="none")

    torch.set_default_device("meta")
    try:
        result = quick(model, x, y, out=tmp_path, attacks=[jostle.Attack(loss=own_loss, steps=1)])
        summary = jostle.load_result(tmp_path).to_dict()
        failed = jostle.verify(tmp_path, model, (x, y)).failed
        drop_in = jostle.AutoAttack(model, eps=EPS, version="custom", attacks=["apgd-ce"], seed=0)
        drop_in.apgd.n_iter, drop_in.verbose = 2, False
        _, labels = drop_in.run_standard_evaluation(x, y)
        attacked = jostle.training.Adversary(pgd(steps=1), eps=EPS)(model, x, y)
    finally:
        torch.set_default_device(None)
    assert result.verdicts == quick(*case).verdicts
    assert (summary["robust_accuracy"], failed) == (result.robust_accuracy, ())
    assert (labels == y).sum() >= result.survivors.sum()
    assert 0 < (attacked - x).abs().max() <= EPS


class Resize(torch.autograd.Function):
    """Like a GPU's pooling and resizing, it has no deterministic backward pass."""

    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient.clone().put_(torch.tensor([0]), gradient.flatten()[:1])


def test_deterministic_algorithms_can_be_insisted_on(case, gpu, monkeypatch):
    model, x, y = case
    on_gpu = copy.deepcopy(model).to(gpu)
    expected = pgd(steps=2)(model, x, y, eps=EPS)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_deterministic_debug_mode("error")
    try:
        with without_tf32(), pytest.warns(UserWarning, match="deterministic implementation"):
            found = pgd(steps=2)(lambda x: on_gpu(Resize.apply(x).to(gpu)), x, y, eps=EPS)
        pgd(steps=1)(on_gpu, x, y, eps=EPS)
        assert torch.get_deterministic_debug_mode() == 2
    finally:
        torch.set_deterministic_debug_mode("default")
    assert (found == expected).float().mean() > 0.99


def test_a_device_without_float64_is_checked_on_the_host(case, tmp_path):
    model, x, y = case
    with emulated():
        on_device, data = copy.deepcopy(model).to("mps"), (x.to("mps"), y.to("mps"))
        with pytest.raises(TypeError, match="float64"):
            data[0].double()
        result = quick(on_device, *data, out=tmp_path)
        outcome = jostle.verify(tmp_path, on_device, data)
        assert result.adversarial.device.type == "mps"
    assert result.settings["device"] == "mps:0"
    assert (outcome.checked, outcome.failed) == (result.verdicts.count("broken"), ())
    assert_as_on_the_cpu(result, case)
    assert_backed(result, model, x, y, EPS)


@pytest.mark.parametrize("attack", [FAB(steps=2), Square(queries=3)], ids=["FAB", "Square"])
def test_attacks_and_transfer_run_on_a_device_without_float64(case, attack):
    model, x, y = case
    options = {"eps": 3 / 255, "eight_bit": True}
    expected = attack(model, x, y, **options), measure({"a": model}, (x.double(), y), eps=EPS)
    with emulated():
        found = attack(model.to("mps"), x.to("mps"), y, **options)
        matrix = measure({"a": model}, (x.double(), y), eps=EPS)
        assert found.device.type == "mps"
    assert found.equal(expected[0])
    assert matrix.to_dict() == expected[1].to_dict()


def test_training_runs_on_a_device_without_float64(case, tmp_path):
    model, x, y = case
    recipe = {"eps": EPS, "epochs": 1, "batch_size": 8, "held_out": 8, "attack": pgd(steps=1)}
    expected = jostle.training.train(copy.deepcopy(model), (x, y), out=tmp_path / "a", **recipe)
    with emulated():
        found = jostle.training.train(model.to("mps"), (x, y), out=tmp_path / "b", **recipe)
    assert found.best.loss == pytest.approx(expected.best.loss)
    assert found.best.robust_accuracy == expected.best.robust_accuracy


@pytest.fixture
def sources(case, tmp_path):
    np.savez(tmp_path / "data.npz", x=case[1].numpy(), y=case[2].numpy())
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def build():\n"
        "    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(108, 3))\n"
        "    model.built_on = torch.cuda.device_count() > 1 and torch.cuda.current_device()\n"
        "    return model\n"
    )
    model = f"{tmp_path / 'net.py'}:build"
    return {"model": model, "checkpoint": None, "data": tmp_path / "data.npz", "data_options": {}}


@pytest.mark.parametrize(("device", "rank"), [("cuda:1", "0"), ("cuda", "1"), (None, "3")])
def test_a_command_makes_its_gpu_current_before_it_builds_the_model(
    sources, monkeypatch, device, rank
):
    monkeypatch.setenv("LOCAL_RANK", rank)
    with emulated():
        loaded = load_sources(sources, (0, 1), device)
        assert loaded.device == loaded.model[1].weight.device == torch.device("cuda:1")
    assert loaded.model.built_on == 1


@pytest.mark.parametrize(
    "reason",
    ["The NVIDIA driver on your system is too old", "CUDA error: no kernel image is available"],
)
def test_a_device_that_cannot_be_used_is_named(sources, monkeypatch, capsys, reason):
    class Refusing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if str((kwargs or {}).get("device")).startswith("cuda"):
                raise RuntimeError(reason)
            return func(*args, **(kwargs or {}))

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with Refusing():
        assert load_sources(sources, (0, 1), None).device.type == "cpu"
        with pytest.raises(jostle.InputError, match=reason):
            load_sources(sources, (0, 1), "cuda")
    said = capsys.readouterr().err
    assert "Running on the CPU" in said
    assert reason in said
