"""Use a model for an attack, and hand everything back as it was."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from jostle.errors import InputError


class EvalMode:
    """Puts modules in evaluation mode, and later gives each submodule its own mode back."""

    def __init__(self) -> None:
        self._modes: dict[nn.Module, bool] = {}
        self._switched: list[nn.Module] = []
        self.outermost: list[nn.Module] = []

    @property
    def found_training(self) -> bool:
        return any(self._modes[module] and not module.training for module in self._modes)

    def adopt(self, module: nn.Module) -> None:
        if module in self._modes:
            return
        self.outermost.append(module)
        for part in module.modules():
            self._modes.setdefault(part, part.training)
        if any(part.training for part in module.modules()):
            with suppress(NotImplementedError):  # an exported program has no modes to switch
                module.eval()
                self._switched.append(module)

    @contextmanager
    def adopting_all_called(self) -> Iterator[None]:
        """Also catch the modules that a plain function calls."""

        def before(module: nn.Module, _: Any) -> None:
            self.adopt(module)

        with register_module_forward_pre_hook(before):
            yield

    def restore(self) -> None:
        for root in self._switched:
            root.train(self._modes[root])
        for module, training in self._modes.items():
            module.training = training


def usable_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {str(name)!r} cannot be used: {str(error).splitlines()[0]} jostle needs "
            "one that is present and has float64, such as cpu or cuda."
        ) from None


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Run uncompiled, allow gradients in any caller's mode, and keep the caller's random state."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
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
