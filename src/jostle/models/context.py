"""The global settings that a model runs under, set for an attack and put back afterwards."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from jostle.errors import InputError


def usable_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {str(name)!r} cannot be used: {str(error).splitlines()[0]} jostle needs "
            "one that is present and has float64, such as cpu or cuda."
        ) from None


def callers_autocast(device: torch.device) -> torch.dtype | None:
    enabled = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(
        device.type
    )
    return torch.get_autocast_dtype(device.type) if enabled else None


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Set the caller's grad mode, autocast and compilation aside, and keep its random state."""
    with ExitStack() as stack:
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
def differentiable_rnns(modules: list[nn.Module]) -> Iterator[None]:
    """cuDNN has no backward pass for an RNN in evaluation mode, so do without it there."""
    before = torch.backends.cudnn.enabled
    if any(isinstance(part, nn.RNNBase) for module in modules for part in module.modules()):
        torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def seed_model_noise(device: torch.device, seed: int) -> None:
    """Seed only the generators that `isolated` restores."""
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)
