"""TF32 changes no verdict: the search may use it, and nothing that decides does."""

import copy
from operator import attrgetter

import pytest
import torch

import jostle
from jostle.models.tf32 import tf32_on, without_tf32
from tests.checks import codes
from tests.devices.emulation import emulated
from tests.devices.networks import convolutional_case

EPS = 0.08
BACKENDS = torch.backends


def margins(model, x, y):
    logits = model(x).detach().cpu()
    own = logits.gather(1, y[:, None])[:, 0]
    return own - logits.scatter(1, y[:, None], -torch.inf).amax(1)


def test_shrunk_examples_hold_with_tf32_on_and_off(case, gpu):
    model, x, y = case
    on_gpu = copy.deepcopy(model).to(gpu)
    result = jostle.evaluate(on_gpu, (x, y), eps=EPS, radii=[0], effort="quick")
    assert result.robust_accuracy == 0
    # Far enough below 0 that a kernel which errs the other way would not lift them over it.
    exact = margins(model, result.adversarial, y)
    rounded = margins(on_gpu, result.adversarial.to(gpu), y)
    assert torch.maximum(exact, rounded).max() < -(rounded - exact).abs().max()
    has_tf32 = torch.cuda.get_device_capability(gpu) >= (8, 0)
    assert result.settings["shortcuts"] == ["tf32-conv"] * has_tf32
    assert "no-smoothing" not in codes(result)


def test_examples_from_a_cpu_verify_where_tf32_would_undo_them(tmp_path):
    model, x, y = convolutional_case(contrast=16)
    jostle.evaluate(model, (x, y), eps=EPS, radii=[0], effort="quick", out=tmp_path)
    ((rows, examples),) = jostle.load_result(tmp_path).examples()
    with emulated():
        assert margins(model.cuda(), examples.cuda(), y[rows]).max() > 0
        outcome = jostle.verify(tmp_path, model, (x, y))
    assert (outcome.checked, outcome.failed) == (len(x), ())


def test_kernels_that_jitter_do_not_make_a_model_random():
    model, x, y = convolutional_case(depth=6, contrast=127)
    with emulated(jitter=1e-7):
        first, second = (model.cuda()(x[::3].cuda()) for _ in range(2))
        assert (first - second).abs().max() > 1e-4 * first.abs().max()
        result = jostle.evaluate(model, (x, y), eps=EPS, effort="none", examples=x)
    assert codes(result) == {"no-search"}


@pytest.fixture
def switches():
    """Puts PyTorch's defaults back."""
    yield
    torch.set_float32_matmul_precision("highest")
    BACKENDS.cudnn.allow_tf32 = True
    for switch in (BACKENDS, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul):
        switch.fp32_precision = "none"


def readings():
    found = []
    for name in (
        *("cudnn.allow_tf32", "cuda.matmul.allow_tf32", "cudnn.conv.fp32_precision"),
        *("cuda.matmul.fp32_precision", "mkldnn.matmul.fp32_precision"),
    ):
        try:
            found.append(attrgetter(name)(BACKENDS))
        except RuntimeError:
            found.append(None)
    return found


@pytest.mark.parametrize(
    ("choose", "expected"),
    [
        (lambda: None, ("conv",)),
        (lambda: setattr(BACKENDS.cudnn, "allow_tf32", False), ()),
        (lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True), ("conv", "matmul")),
        (lambda: torch.set_float32_matmul_precision("medium"), ("conv", "matmul")),
        (lambda: setattr(BACKENDS, "fp32_precision", "tf32"), ("conv", "matmul")),
        (lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"), ()),
    ],
)
def test_the_switches_are_read_turned_off_and_put_back(switches, choose, expected):
    choose()
    before, gpu = readings(), torch.device("cuda:0")
    with emulated():
        assert (tf32_on(gpu), tf32_on(torch.device("cpu"))) == (expected, ())
        with without_tf32():
            assert tf32_on(gpu) == ()
            assert not {True, "tf32", "bf16"} & set(readings())
            # A model may read them itself, as torch.backends.cudnn.flags does.
            assert readings().count(None) <= before.count(None)
    assert readings() == before


def test_the_switches_stay_off_until_the_last_thread_is_done(switches):
    before, first, second = readings(), without_tf32(), without_tf32()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not {True, "tf32"} & set(readings())
    second.__exit__(None, None, None)
    assert readings() == before


def test_the_smallest_perturbations_are_those_of_a_cpu(case, gpu):
    model, x, y = case
    on_cpu, on_gpu = (
        jostle.evaluate(model.to(device), (x[:4], y[:4]), smallest=True, effort="quick")
        for device in ("cpu", gpu)
    )
    assert on_gpu.settings["shortcuts"] == []
    assert on_gpu.distances.tolist() == pytest.approx(on_cpu.distances.tolist(), rel=0.01)
