"""The model, its optimiser and its adversary: one step of training, and their state."""

import math
from collections.abc import Sequence
from copy import deepcopy

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from jostle.errors import InputError
from jostle.models.context import seed_model_noise
from jostle.runs.ranks import Ranks
from jostle.training.adversary import Adversary, derived_seed
from jostle.training.folder import Snapshot, Weights
from jostle.training.recipe import Recipe

_MOMENTUM = 0.9


class Learner:
    """`model` is what is saved. `network` is what is called: the model behind any normalisation."""

    def __init__(
        self,
        model: nn.Module,
        network: nn.Module,
        device: torch.device,
        recipe: Recipe,
        ranks: Ranks,
        boolean_columns: Sequence[int],
    ) -> None:
        self._model, self._recipe, self._ranks, self._device = model, recipe, ranks, device
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._optimizer = torch.optim.SGD(
            self._parameters.values(), recipe.lr, _MOMENTUM, weight_decay=recipe.weight_decay
        )
        self._adversary = Adversary(
            recipe.attack,
            eps=recipe.eps,
            norm=recipe.norm,
            bounds=recipe.bounds,
            seed=recipe.seed,
            trades=recipe.trades,
        )
        self._adversary._boolean_columns = boolean_columns
        self.kept = model if recipe.ema is None else _copy_to_average(model)
        """What is scored and published: the model, or the moving average of its weights."""
        if ranks.count > 1:
            network = DistributedDataParallel(network, find_unused_parameters=True)
        self._network = network

    def learn(self, x: Tensor, y: Tensor, step: int, steps: int) -> float:
        """Take one step, and return the batch's mean loss over all ranks."""
        recipe = self._recipe
        seed_model_noise(self._device, derived_seed(recipe.seed, "dropout", step))
        self._adversary.load_state_dict({"calls": step})
        with torch.enable_grad():
            with torch.autocast(self._device.type, torch.bfloat16, enabled=recipe.bfloat16):
                loss = self._adversary.loss(self._network, x.to(self._device), y)
            self._optimizer.zero_grad()
            loss.backward()
        mean = self._shared(loss.detach())
        if not math.isfinite(mean):
            raise InputError(
                f"The loss became {mean} at step {step + 1}. Train in another folder with a lower "
                f"lr than {recipe.lr:g}."
            )
        self._optimizer.param_groups[0]["lr"] = recipe.lr_at(step, steps)
        self._optimizer.step()
        self._optimizer.zero_grad()
        if recipe.ema is not None:
            # The decay starts low, or a short run would keep much of its first, random weights.
            self._update_average(max(1 - recipe.ema, 9 / (10 + step)) if step else 1.0)
        return mean

    def save_to(self, state: Snapshot) -> None:
        buffers = self._optimizer.state
        state.weights = copied(self._model.state_dict())
        state.average = {} if self.kept is self._model else copied(self.kept.state_dict())
        state.momentum = copied(
            {n: buffers[p]["momentum_buffer"] for n, p in self._parameters.items() if p in buffers}
        )

    def load_from(self, state: Snapshot) -> None:
        self._model.load_state_dict(state.weights)
        if self.kept is not self._model:
            self.kept.load_state_dict(state.average)
        for name, buffer in state.momentum.items():
            parameter = self._parameters[name]
            self._optimizer.state[parameter]["momentum_buffer"] = buffer.to(parameter.device)

    def _update_average(self, share: float) -> None:
        """Batch norm's statistics are averaged too, so that they fit the averaged weights."""
        averaged, current = ([*m.parameters(), *m.buffers()] for m in (self.kept, self._model))
        for average, latest in zip(averaged, current, strict=True):
            # Buffers of indices cannot be averaged, and a mask of −∞ would turn into NaN.
            if latest.is_floating_point():
                latest = average.lerp(latest, share).where(average != latest, latest)
            average.detach().copy_(latest)

    def _shared(self, loss: Tensor) -> float:
        if self._ranks.count > 1:
            dist.all_reduce(loss)
            # The next attack reads batch norm's statistics, and only the first rank's are saved.
            for buffer in self._model.buffers():
                dist.broadcast(buffer, 0)
        return float(loss) / self._ranks.count


def copied(weights: Weights) -> Weights:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in weights.items()}


def _copy_to_average(model: nn.Module) -> nn.Module:
    try:
        return deepcopy(model)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"ema needs a copy of the model, and copy.deepcopy fails on it: {error} Train "
            "without ema, or make the model copyable."
        ) from error
