"""The model, its optimiser and its adversary: one step of training, and their state."""

import math

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from jostle.errors import InputError
from jostle.models.classifier import Classifier
from jostle.models.context import seed_model_noise
from jostle.results.store import Table
from jostle.runs.ranks import Ranks
from jostle.training.adversary import Adversary, derived_seed
from jostle.training.averaging import moving_average
from jostle.training.recipe import Recipe

_MOMENTUM = 0.9


class Learner:
    """`met` is the model behind any normalisation, as a trial pass found it."""

    def __init__(self, model: nn.Module, met: Classifier, recipe: Recipe, ranks: Ranks) -> None:
        self._model, self._recipe, self._ranks, self._device = model, recipe, ranks, met.device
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
        self._average = None if recipe.ema is None else moving_average(model, recipe.ema)
        self.kept: nn.Module = model if self._average is None else self._average.module
        """What is scored and published: the model, or the average of its weights."""
        assert isinstance(met.model, nn.Module)
        self._network: nn.Module = met.model
        if ranks.count > 1:
            self._network = DistributedDataParallel(self._network, find_unused_parameters=True)

    def learn(self, x: Tensor, y: Tensor, step: int, steps: int) -> float:
        """One update. Returns the batch's mean loss over all ranks."""
        recipe, x, y = self._recipe, x.to(self._device), y.to(self._device)
        seed_model_noise(self._device, derived_seed(recipe.seed, "dropout", step))
        self._adversary.load_state_dict({"calls": step})
        with torch.enable_grad():
            with torch.autocast(self._device.type, torch.bfloat16, enabled=recipe.bfloat16):
                loss = self._adversary.loss(self._network, x, y)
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
        if self._average is not None:
            self._average.update_parameters(self._model)
        return mean

    def weights(self) -> Table:
        return _copied(self._model.state_dict())

    def average(self) -> Table:
        return {} if self._average is None else _copied(self.kept.state_dict())

    def load_average(self, average: Table, steps: int) -> None:
        if self._average is not None:
            self.kept.load_state_dict(average)
            self._average.n_averaged.fill_(steps)

    def momentum(self) -> Table:
        state = self._optimizer.state
        return _copied(
            {
                name: state[p]["momentum_buffer"]
                for name, p in self._parameters.items()
                if p in state
            }
        )

    def load_momentum(self, momentum: Table) -> None:
        for name, buffer in momentum.items():
            parameter = self._parameters[name]
            self._optimizer.state[parameter]["momentum_buffer"] = buffer.to(parameter.device)

    def _shared(self, loss: Tensor) -> float:
        if self._ranks.count > 1:
            dist.all_reduce(loss)
            # The next attack reads batch norm's statistics, and only the first rank's are saved.
            for buffer in self._model.buffers():
                dist.broadcast(buffer, 0)
        return float(loss) / self._ranks.count


def _copied(table: Table) -> Table:
    """Copies also part tied weights, which safetensors would refuse."""
    return {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in table.items()
    }
