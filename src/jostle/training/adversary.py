"""An attack, made safe to call inside a training loop."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from jostle.attacks.base import CallableAttack, perturb, require_attack
from jostle.data.by_name import in_model_order
from jostle.data.loading import as_samples
from jostle.data.question import read_threat
from jostle.data.samples import Tensors
from jostle.devices import host_by_default
from jostle.errors import InputError, require_count
from jostle.models.classifier import Classifier, Traits
from jostle.models.opening import open_model
from jostle.parts.logits import widen
from jostle.runs.ranks import Ranks
from jostle.training.history import diagnose
from jostle.training.methods import require_beta, trades_attack, trades_loss
from jostle.training.selection import accuracies
from jostle.types import Array


class Adversary:
    """Adversarial training in your own loop: `loss = adversary.loss(model, x, y)`.

    `adversary(model, x, y)` gives the perturbed batch alone. The attack sees the model in
    evaluation mode, under the caller's autocast, and without its `DistributedDataParallel`
    wrapper. It leaves modes, buffers, parameter gradients and the global random state as found.
    Every call and every rank has random starts of its own.

    Args:
        attack: Any jostle attack.
        eps: The radius, in the inputs' units.
        norm: "Linf", "L2" or "L1".
        bounds: The range of valid input values.
        mask: 1 where an input may change.
        eight_bit: Keep to inputs that lose nothing when saved as 8-bit images.
        seed: Decides the random starts.
        trades: Train by TRADES with this β, which is often 6. The attack then supplies the update
            rule and the number of steps, and TRADES supplies the loss and the start.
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
        trades: float | None = None,
    ) -> None:
        require_attack(attack)
        require_count("seed", seed, least=0)
        if trades is not None:
            require_beta(trades)
            attack = trades_attack(attack)
        self.eps = eps
        """May be changed between calls, to warm the radius up."""
        self._threat = partial(
            read_threat, norm=norm, bounds=bounds, mask=mask, eight_bit=eight_bit
        )
        self._attack, self._seed, self._calls, self._beta = attack, seed, 0, trades
        self._boolean_columns: Sequence[int] = ()
        """Set by `train`, since a batch of a table no longer tells which they are."""
        self._peak = 0.0
        """The highest robust accuracy that `validate` has seen."""
        self._inspected: tuple[object, Traits | None] = None, None
        """The last model and shape, with their traits, which cost as much as a short attack."""

    @host_by_default()
    def __call__(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """The perturbed batch."""
        return self._perturb(model, x, y)[0]

    def loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """Attack the batch, and return the mean loss to minimise.

        That is the cross-entropy on the perturbed batch, or else TRADES's loss. The model computes
        it in one forward pass, in the mode that it is in.
        """
        attacked, opened = self._perturb(model, x, y)
        # Two passes before one backward pass would break batch norm under DDP.
        batch = attacked if self._beta is None else torch.cat([x, attacked])
        # A reentrant checkpoint reaches its weights only if its input wants a gradient.
        batch = batch.detach().requires_grad_(opened.refusals.reentrant)
        takes_one_size = opened.traits.least_rows == opened.traits.most_rows
        traits = opened.traits if takes_one_size else replace(opened.traits, most_rows=None)
        logits = Classifier(model, opened.device, opened.dtype, traits).logits(batch)
        labels = y.to(logits.device, torch.int64).flatten()
        if self._beta is None:
            return cross_entropy(widen(logits), labels)
        return trades_loss(logits[: len(x)], logits[len(x) :], labels, self._beta)

    def validate(self, model: nn.Module, x: Array, y: Array) -> float:
        """Robust accuracy on held-out samples under a short attack, to choose an epoch by.

        It warns of catastrophic overfitting, for which it compares with its earlier calls. Give it
        the same few hundred samples after each epoch. They are attacked as one batch.
        """
        data = in_model_order(as_samples((x, y)), model)
        threat = self._threat(data, eps=self.eps)
        with _without_collectives(model):
            _, robust, own = accuracies(model, data, threat, len(data), Ranks(), self._attack)
        self._peak = max(self._peak, robust)
        if notice := diagnose(own, robust, self._peak, len(data)):
            notice.warn()
        return robust

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs to go on with the same random starts and warnings."""
        return {"calls": self._calls, "peak": self._peak}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        require_count("The adversary's stored 'calls'", state.get("calls"), least=0)
        self._calls, self._peak = state["calls"], state.get("peak", 0.0)

    def _perturb(self, model: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Classifier]:
        data, seed = Tensors(x, y), derived_seed(self._seed, "attack", self._calls)
        data.boolean_columns = self._boolean_columns
        threat = self._threat(data, eps=self.eps)
        inspected, traits = self._inspected
        known = traits if inspected == (id(model), data.shape) else None
        with (
            _without_collectives(model),
            open_model(
                model,
                data,
                batch_size=len(data),
                seed=seed,
                keep_autocast=True,
                known=known,
                one_size=True,
            ) as classifier,
        ):
            self._inspected = (id(model), data.shape), classifier.traits
            perturbed = perturb(self._attack, classifier, data, threat, seed, len(data))
        self._calls += 1
        return perturbed, classifier


def derived_seed(seed: int, purpose: str, step: int) -> int:
    """A seed that differs between purposes, steps and ranks."""
    rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
    name = f"{seed}/{purpose}/{step}/{rank}"
    return int.from_bytes(hashlib.blake2s(name.encode(), digest_size=7).digest())


@contextmanager
def _without_collectives(model: nn.Module) -> Iterator[None]:
    """Bypass DDP, which waits for the other ranks and expects a backward pass to its weights."""
    if not isinstance(model, nn.Module):
        raise InputError(
            f"The model must be an nn.Module, not a {type(model).__name__}. Put any "
            "normalisation in front of it with nn.Sequential."
        )
    with ExitStack() as stack:
        for part in model.modules():
            if isinstance(part, DistributedDataParallel):
                stack.enter_context(patch.object(part, "forward", part.module.__call__))
        yield
