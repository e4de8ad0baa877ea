"""The global settings that a model runs under, set for an attack and put back afterwards."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from jostle.errors import InputError

_STRICT = 2  # of PyTorch's modes of determinism, the one that raises errors


def usable_device(name: str | torch.device) -> torch.device:
    """Runs a kernel, since PyTorch also lists GPUs that it has no code for."""
    try:
        return torch.ones(1, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"The device {str(name)!r} cannot be used: {reason}. Name one that is present, such as "
            "cpu or cuda, or install a build of PyTorch that fits the GPU and its driver."
        ) from None


def callers_autocast(device: torch.device) -> torch.dtype | None:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return None


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Set the caller's grad mode, autocast and compilation aside, and keep its random state."""
    with ExitStack() as stack:
        if device.type == "cuda":  # for a model that calls `.cuda()`, and for NCCL
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        if callers_autocast(device):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if device.type in ("cpu", "meta"):
            stack.enter_context(torch.random.fork_rng(devices=[]))
        else:
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield


@contextmanager
def differentiable(modules: list[nn.Module]) -> Iterator[None]:
    """Lift the settings under which a GPU runs a model forward, but refuses to go backward."""
    with ExitStack() as stack:
        # cuDNN has no backward pass for an RNN in evaluation mode.
        if any(_is_recurrent(part) for module in modules for part in module.modules()):
            switch_off_cudnn("enabled", stack)
        # Pooling and resizing have no deterministic one. All that have one still use it.
        if torch.get_deterministic_debug_mode() == _STRICT:
            stack.callback(torch.set_deterministic_debug_mode, "error")
            torch.set_deterministic_debug_mode("warn")
        yield


def switch_off_cudnn(flag: str, until: ExitStack) -> None:
    if getattr(torch.backends.cudnn, flag):
        until.callback(setattr, torch.backends.cudnn, flag, True)
        setattr(torch.backends.cudnn, flag, False)


def seed_model_noise(device: torch.device, seed: int) -> None:
    """Seed only the generators that `isolated` restores."""
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def _is_recurrent(module: nn.Module) -> bool:
    scripted_from = getattr(module, "original_name", None)
    return isinstance(module, nn.RNNBase) or scripted_from in ("RNN", "LSTM", "GRU")
