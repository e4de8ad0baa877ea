"""What CUDA's kernels, and the private parts of PyTorch, do differently."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.library import _scoped_library

import jostle
from jostle.attacks import pgd
from jostle.training import Adversary
from tests.devices.conftest import needs_a_gpu

aten = torch.ops.aten


def attention(query, key, value):
    return (query @ key.mT).softmax(-1) @ value


@pytest.fixture(params=["efficient", "cudnn"])
def fused_attention(request):
    """CUDA's kernel, played on the CPU. As there, the flag is set only if autograd records."""
    name = f"_scaled_dot_product_{request.param}_attention"

    def forward(query, key, value, bias, compute_log_sumexp, *_, **__):
        kept = query.new_zeros(int(compute_log_sumexp))
        others = [torch.empty(()) for _ in range(5)]
        rest = others[:2] if request.param == "efficient" else [*others[:2], 0, 0, *others[2:]]
        return attention(query, key, value), kept, *rest

    def backward(gradient, query, key, value, *rest, **_):
        if not rest[2 if request.param == "efficient" else 1].numel():
            raise RuntimeError("LSE is not correctly aligned")
        weights, pulled = (query @ key.mT).softmax(-1), gradient @ value.mT
        scores = weights * (pulled - (weights * pulled).sum(-1, keepdim=True))
        found = scores @ key, scores.mT @ query, weights.mT @ gradient
        return (*found, None) if request.param == "efficient" else found

    with _scoped_library("aten", "IMPL") as library:
        library.impl(name, forward, "CPU")
        library.impl(f"{name}_backward", backward, "CPU")
        yield lambda *qkv: getattr(aten, name)(*qkv, None, torch.is_grad_enabled())[0]


def assert_no_grad_hides_nothing(layer, device="cpu"):
    """The layer mixes four tokens of eight values, and the model's answer is its output."""
    x = torch.rand(24, 4, 8, generator=torch.Generator().manual_seed(0)).to(device)

    def model(x):
        return layer(4 * x - 2).mean(1)

    data = x, model(x).argmax(1)
    expected, found = (
        jostle.evaluate(net, data, eps=0.02, effort="quick")
        for net in (model, torch.no_grad()(model))
    )
    assert 0 < expected.robust_accuracy < 1
    assert found.verdicts == expected.verdicts
    assert any("through detach" in warning for warning in found.warnings)


def test_fused_attention_is_followed_through_no_grad(fused_attention):
    assert_no_grad_hides_nothing(lambda h: fused_attention(*[h[:, None]] * 3)[:, 0])


@needs_a_gpu
def test_attention_on_a_gpu_is_followed_through_no_grad():
    attend = nn.functional.scaled_dot_product_attention
    assert_no_grad_hides_nothing(lambda h: attend(*[h[:, None]] * 3)[:, 0], "cuda")


def test_a_transformer_layers_fast_path_is_followed_through_no_grad():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    assert_no_grad_hides_nothing(layer)
    assert torch.backends.mha.get_fastpath_enabled()


def test_cudnn_tunes_its_kernels_only_for_training(case, monkeypatch):
    model, x, y = case
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    tuning = set()
    model.register_forward_pre_hook(lambda *_: tuning.add(torch.backends.cudnn.benchmark))
    jostle.evaluate(model, (x, y), eps=0.02, effort="quick")
    pgd(steps=2)(model, x, y, eps=0.02)
    assert tuning == {False}
    assert torch.backends.cudnn.benchmark
    tuning.clear()
    Adversary(pgd(steps=2), eps=0.02)(model, x, y)
    assert tuning == {True}


WITHOUT_A_PRIVATE_NAME = """
import torch
del torch.utils._python_dispatch.TorchDispatchMode, torch._C.DispatchKey
import jostle
model, x = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(4, 3)).eval(), torch.rand(4, 4)
print(*jostle.evaluate(model, (x, model(x).argmax(1)), eps=0.1, effort="quick").warnings)
"""


def test_without_a_private_name_the_search_is_unsmoothed_and_says_why():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_A_PRIVATE_NAME], text=True)
    assert "Smoothing failed (AttributeError" in printed
    assert "TorchDispatchMode" in printed
