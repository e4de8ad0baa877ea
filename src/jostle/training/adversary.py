"""An attack, made safe to call inside a training loop."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from jostle.attacks.base import CallableAttack, perturb, require_attack
from jostle.data.samples import Tensors
from jostle.errors import InputError, require_count
from jostle.models.classifier import Traits
from jostle.models.door import open_model
from jostle.threat import Threat


class Adversary:
    """Perturbs training batches: `x_adv = adversary(model, x, y)`.

    The attack sees the model in evaluation mode, under the caller's autocast, and without its
    `DistributedDataParallel` wrapper. Modes, buffers, parameter gradients and the global random
    state are left as found. Every call and every rank has random starts of its own.

    `eps`, `norm`, `bounds`, `mask` and `eight_bit` are those of the attack's call.
    """

    def __init__(
        self,
        attack: CallableAttack[Any],
        *,
        eps: float | Tensor,
        norm: str = "Linf",
        bounds: tuple[float, float] = (0.0, 1.0),
        mask: Tensor | None = None,
        eight_bit: bool = False,
        seed: int = 0,
    ) -> None:
        require_attack(attack)
        require_count("seed", seed, least=0)
        self.eps = eps
        """May be changed between calls, to warm the radius up."""
        self._attack, self._threat = attack, (norm, bounds, mask, eight_bit)
        self._seed, self._calls = seed, 0
        self._inspected: tuple[object, Traits | None] = None, None
        """Kept between calls, since an inspection costs as much as a short attack."""

    def __call__(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        if not isinstance(model, nn.Module):
            raise InputError(
                f"The model must be an nn.Module, not a {type(model).__name__}. Put any "
                "normalisation in front of it with nn.Sequential."
            )
        data, seed = Tensors(x, y), derived_seed(self._seed, "attack", self._calls)
        threat = Threat.build(data.shape, self.eps, *self._threat)
        met, traits = self._inspected
        known = traits if met == (id(model), data.shape) else None
        with (
            _without_collectives(model),
            open_model(
                model, data, batch_size=len(data), seed=seed, keep_autocast=True, known=known
            ) as classifier,
        ):
            self._inspected = (id(model), data.shape), classifier.traits
            perturbed = perturb(self._attack, classifier, data, threat, seed, len(data))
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
