"""One call on a training folder: check, go on from the folder, train, save."""

import hashlib
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.data.samples import Samples
from jostle.errors import InputError
from jostle.models.context import isolated
from jostle.models.normalized import with_normalization
from jostle.models.opening import open_model
from jostle.report.wording import percent
from jostle.results.notice import Notice
from jostle.runs.fingerprints import data_identity, model_identity
from jostle.runs.identity import same_model
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks
from jostle.threat import Threat
from jostle.training.batches import Batches, split
from jostle.training.folder import Snapshot, TrainingFolder
from jostle.training.history import Epoch, History
from jostle.training.learner import Learner
from jostle.training.methods import trades_attack
from jostle.training.overfitting import COLLAPSE
from jostle.training.recipe import Recipe
from jostle.training.selection import accuracies, gives_one_answer

_SAVE_EVERY = 60.0  # seconds


class Session:
    def __init__(
        self,
        model: nn.Module,
        data: Samples,
        recipe: Recipe,
        out: str | Path,
        ranks: Ranks,
        progress: Progress,
        warn: Callable[[Notice], None] = Notice.warn,
    ) -> None:
        if data.extra_names:
            raise InputError(
                "train passes one input to the model, but the data has further ones. Train in "
                "your own loop, where an attack such as jostle.attacks.pgd() takes them all."
            )
        # `model` is what is saved, and `network` what is called.
        network = with_normalization(require_trainable(model), recipe.mean, recipe.std)
        recipe = recipe.fitted_to(data.shape, ranks.count)
        assert isinstance(network, nn.Module)
        assert recipe.held_out is not None
        self._model, self._network, self._data, self._recipe = model, network, data, recipe
        self._folder, self._ranks, self._progress = TrainingFolder(out), ranks, progress
        self._threat = Threat.build(data.shape, recipe.eps, recipe.norm, recipe.bounds)
        self._share = recipe.batch_size // ranks.count
        self._example = data.inputs(torch.arange(2))
        with open_model(network, data, batch_size=self._share) as met:
            met.check_classes("labels", data.labels)
        self._device = met.device
        trained_on, self._held_out = split(data, recipe.held_out)
        self._batches = Batches(trained_on, recipe, ranks)
        self._learner = Learner(model, met, recipe, ranks)
        self._kept = with_normalization(self._learner.kept, recipe.mean, recipe.std)
        self._warn = warn if ranks.leads else lambda _: None
        for code, message in data.notices:
            self._warn(Notice(message, code))
        if met.classes > max(2, used := int(data.labels.max()) + 1):
            message = (
                f"The model has {met.classes} outputs, but the labels end at {used - 1}. Unless "
                f"that is meant, build the model for {used} classes."
            )
            self._warn(Notice(message, "unused-outputs"))

    def run(self, fingerprints: dict[str, str] | None = None) -> History:
        """`fingerprints` name what else a resumed run must have in common with this one."""
        with ExitStack() as stack:
            with self._ranks.together():
                if self._ranks.leads:
                    stack.enter_context(self._folder.claimed())
                    self._folder.begin_or_resume(
                        self._recipe.described(), self._fingerprints() | (fingerprints or {})
                    )
            with self._ranks.together():
                state = self._resume()
            if len(set(self._ranks.gather(state.step))) > 1:
                raise InputError(
                    f"The ranks see different contents in {self._folder.path}. Give a folder that "
                    "all machines share, at the same path."
                )
            with isolated(self._device):
                self._network.train()
                while len(state.epochs) < self._recipe.epochs:
                    self._finish_epoch(state)
        self._model.load_state_dict(state.best)
        self._network.eval()
        self._progress.status = ""
        failed = self._ranks.from_leader(
            lambda: gives_one_answer(self._network, self._data, self._share)
        )
        history = History(tuple(state.epochs), len(self._held_out), failed)
        self._ranks.from_leader(lambda: self._folder.publish(state, history))
        for notice in history.warnings:
            if notice.code != COLLAPSE:  # which was named when it happened
                self._warn(notice)
        return history

    def _resume(self) -> Snapshot:
        state = self._folder.load()
        if state.step:
            as_given = self._learner.weights()
            self._model.load_state_dict(state.weights)
            if not same_model(state.model, self._identity()):
                self._model.load_state_dict(as_given)
                raise self._folder.mismatch("the model gives other outputs with the same weights")
            self._learner.load_momentum(state.momentum)
            self._learner.load_average(state.average, state.step)
        return state

    def _finish_epoch(self, state: Snapshot) -> None:
        recipe, per_epoch, number = self._recipe, self._batches.per_epoch, len(state.epochs) + 1
        if state.epochs:
            latest = percent(state.epochs[-1].robust_accuracy)
            self._progress.status = f" (last held-out robust accuracy {latest})"
        self._progress.begin(f"epoch {number} of {recipe.epochs}", number * per_epoch - state.step)
        saved = time.monotonic()
        for x, y in self._batches.rest_of_epoch(state.step):
            if time.monotonic() - saved > _SAVE_EVERY:
                self._save(state)
                saved = time.monotonic()
            state.loss_sum += self._learner.learn(x, y, state.step, recipe.epochs * per_epoch)
            state.step += 1
            self._progress.advance(1)
        attack = recipe.attack if recipe.trades is None else trades_attack(recipe.attack)
        scores = accuracies(
            self._kept, self._held_out, self._threat, self._share, self._ranks, attack
        )
        known = self._history(state).warnings
        state.epochs.append(Epoch(number, state.loss_sum / per_epoch, *scores))
        state.loss_sum = 0.0
        if self._history(state).best.number == number:
            state.best = self._learner.average() or self._learner.weights()
        with self._ranks.together():
            self._save(state)
            self._publish(state)
        for notice in self._history(state).warnings:
            if notice.code == COLLAPSE and notice not in known:
                self._warn(notice)

    def _save(self, state: Snapshot) -> None:
        if self._ranks.leads:
            state.weights, state.momentum = self._learner.weights(), self._learner.momentum()
            state.average, state.model = self._learner.average(), self._identity()
            self._folder.save(state)

    def _publish(self, state: Snapshot) -> None:
        if self._ranks.leads:
            self._folder.publish(state, self._history(state))

    def _history(self, state: Snapshot) -> History:
        return History(tuple(state.epochs), len(self._held_out))

    def _identity(self) -> dict[str, Any]:
        with open_model(self._network, self._data, batch_size=self._share) as classifier:
            return model_identity(classifier, self._example)

    def _fingerprints(self) -> dict[str, str]:
        data = data_identity(self._data, self._threat, self._progress)
        layers = [
            (name, list(tensor.shape), str(tensor.dtype), tensor.requires_grad)
            for name, tensor in self._model.state_dict(keep_vars=True).items()
        ]
        return {
            "inputs": data["inputs"],
            "labels": data["labels"],
            "model's layers": hashlib.sha256(repr(layers).encode()).hexdigest(),
        }


def require_trainable(model: object) -> nn.Module:
    if not isinstance(model, nn.Module) or not any(p.requires_grad for p in model.parameters()):
        raise InputError(
            "The model has nothing to train. Give an nn.Module with parameters that require "
            "gradients."
        )
    for name, value in model.state_dict().items():
        if not isinstance(value, Tensor):
            raise InputError(
                f"The model's state {name!r} is no tensor, and cannot be saved. Train this model "
                "in your own loop, with jostle.training.Adversary."
            )
    return model
