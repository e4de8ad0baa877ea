"""An attack, made safe to call inside a training loop."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from jostle.attacks.base import CallableAttack, require_attack
from jostle.errors import InputError, require_count


class Adversary:
    """Perturbs training batches: `x_adv = adversary(model, x, y)`.

    The attack sees the model in evaluation mode, under the caller's autocast, and without its
    `DistributedDataParallel` wrapper. Modes, buffers, parameter gradients and the global random
    state are left as found. Every call and every rank has random starts of its own.

    `eps`, `norm`, `bounds` and `mask` are those of the attack's call.
    """

    def __init__(
        self,
        attack: CallableAttack[Any],
        *,
        eps: float | Tensor,
        norm: str = "Linf",
        bounds: tuple[float, float] = (0.0, 1.0),
        mask: Tensor | None = None,
        seed: int = 0,
    ) -> None:
        require_attack(attack)
        require_count("seed", seed, least=0)
        self.eps = eps
        """May be changed between calls, to warm the radius up."""
        self._attack, self._norm, self._bounds, self._mask = attack, norm, bounds, mask
        self._seed, self._calls = seed, 0

    def __call__(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        if not isinstance(model, nn.Module):
            raise InputError(
                f"The model must be an nn.Module, not a {type(model).__name__}. Put any "
                "normalisation in front of it with nn.Sequential."
            )
        with _without_collectives(model), _autocast_inside(model) as attacked:
            perturbed = self._attack(
                attacked,
                x,
                y,
                eps=self.eps,
                norm=self._norm,
                bounds=self._bounds,
                mask=self._mask,
                seed=derived_seed(self._seed, "attack", self._calls),
            )
        self._calls += 1
        return perturbed

    def state_dict(self) -> dict[str, int]:
        """What a resumed run needs to go on with the same random starts. Alike on all ranks."""
        return {"calls": self._calls}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        require_count("The adversary's stored 'calls'", state.get("calls"), least=0)
        self._calls = state["calls"]


def derived_seed(seed: int, purpose: str, step: int) -> int:
    """Differs between purposes, steps and ranks."""
    rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
    name = f"{seed}/{purpose}/{step}/{rank}"
    return int.from_bytes(hashlib.blake2s(name.encode(), digest_size=7).digest())


@contextmanager
def _without_collectives(model: nn.Module) -> Iterator[None]:
    """DDP's forward waits for the other ranks, and expects a backward pass to its parameters."""
    with ExitStack() as stack:
        for part in model.modules():
            if isinstance(part, DistributedDataParallel):
                stack.enter_context(patch.object(part, "forward", part.module.__call__))
        yield


@contextmanager
def _autocast_inside(model: nn.Module) -> Iterator[nn.Module]:
    """Confine the caller's autocast to the model's forward pass, away from the attack's sums."""
    device = next((weight.device.type for weight in model.parameters()), "cpu")
    if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
        yield model
        return
    mixed = _Autocast(model, device, torch.get_autocast_dtype(device))
    with torch.autocast(device, enabled=False):
        yield mixed


class _Autocast(nn.Module):
    def __init__(self, model: nn.Module, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        self._device, self._dtype = device, dtype

    def forward(self, x: Tensor) -> Any:
        # A weight cached under no_grad would be reused by the caller's pass, and get no gradient.
        with torch.autocast(self._device, self._dtype, cache_enabled=False):
            return self.model(x)
