"""One call on a training folder: check, go on from the folder, train, save."""

import hashlib
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from jostle.data.by_name import in_model_order
from jostle.data.question import read_threat
from jostle.data.samples import Samples
from jostle.errors import InputError
from jostle.loading.checkpoints import name_columns
from jostle.models.context import isolated
from jostle.models.normalized import with_normalization
from jostle.models.opening import open_model
from jostle.report.wording import percent
from jostle.results.notice import Notice
from jostle.runs.fingerprints import data_identity, model_identity, probed_identity
from jostle.runs.identity import same_model
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks
from jostle.training.batches import rest_of_epoch, split
from jostle.training.folder import Snapshot, TrainingFolder
from jostle.training.history import COLLAPSE, Epoch, History
from jostle.training.learner import Learner, copied
from jostle.training.methods import trades_attack
from jostle.training.recipe import Recipe
from jostle.training.selection import accuracies, gives_one_answer

_SAVE_EVERY = 60.0  # seconds


class Session:
    """Making one checks the model, the data and the recipe against each other."""

    def __init__(
        self,
        model: nn.Module,
        data: Samples,
        recipe: Recipe,
        out: str | Path,
        ranks: Ranks,
        progress: Progress,
    ) -> None:
        if data.extra_names:
            raise InputError(
                "train passes one input to the model, but the data has further ones. Train in "
                "your own loop, where an attack such as jostle.attacks.pgd() takes them all."
            )
        self._model = require_trainable(model)
        self._data = data = in_model_order(data, model)
        self._network = cast(nn.Module, with_normalization(model, recipe.mean, recipe.std))
        self._recipe = recipe = recipe.fitted_to(data.shape, ranks.count)
        self._folder, self._ranks, self._progress = TrainingFolder(out), ranks, progress
        self._threat = read_threat(data, eps=recipe.eps, norm=recipe.norm, bounds=recipe.bounds)
        self._share = recipe.batch_size // ranks.count
        with open_model(self._network, data, batch_size=self._share) as classifier:
            classifier.check_classes("labels", data.labels)
        self._device, self._classes = classifier.device, classifier.classes
        assert recipe.held_out is not None
        self._trained_on, self._held_out = split(data, recipe.held_out)
        self._learner = Learner(
            model, self._network, self._device, recipe, ranks, data.boolean_columns
        )
        self._warned: set[Notice] = set()
        for code, message in data.notices:
            self._warn_once(Notice(message, code))
        if self._classes > max(2, used := int(data.labels.max()) + 1):
            message = (
                f"The model has {self._classes} outputs, but the labels end at {used - 1}. Unless "
                f"that is meant, build the model for {used} classes."
            )
            self._warn_once(Notice(message, "unused-outputs"))

    def run(self) -> History:
        """Train to the end, going on from whatever the folder holds."""
        ranks, folder = self._ranks, self._folder
        with ExitStack() as stack:
            ranks.from_leader(lambda: stack.enter_context(folder.claimed()))
            fingerprints = ranks.from_leader(self._fingerprints)
            with ranks.together():
                state = folder.open(self._recipe.described(), fingerprints)
                if state.step:
                    self._resume(state)
            if len(set(ranks.gather(state.step))) > 1:
                raise InputError(
                    f"The ranks see different contents in {folder.path}. Give a folder that all "
                    "machines share, at the same path."
                )
            state.names = self._names() | state.names
            name_columns(self._model, state.names.get("columns"))
            with isolated(self._device):
                self._network.train()
                while len(state.epochs) < self._recipe.epochs:
                    self._finish_epoch(state)
            self._model.load_state_dict(state.best)
            self._network.eval()
            failed = ranks.from_leader(
                lambda: gives_one_answer(self._network, self._data, self._share)
            )
            history = replace(self._history(state), gives_one_answer=failed)
            ranks.from_leader(lambda: folder.publish(state, history))
        self._progress.status = ""
        for notice in history.warnings:
            self._warn_once(notice)
        return history

    def _resume(self, state: Snapshot) -> None:
        """Load the stored weights, and check that the model does with them what it did."""
        as_given = copied(self._model.state_dict())
        self._learner.load_from(state)
        found = self._identity()
        if not same_model(state.model, found):
            self._model.load_state_dict(as_given)
            # Before version 3, the file had no checksum that would have shown this.
            if found["weights"] != state.model["weights"]:
                raise self._folder.damage("its weights do not match their fingerprint")
            raise self._folder.mismatch("the model gives other outputs with the same weights")

    def _finish_epoch(self, state: Snapshot) -> None:
        recipe, number = self._recipe, len(state.epochs) + 1
        per_epoch = len(self._trained_on) // recipe.batch_size
        if state.epochs:
            latest = percent(state.epochs[-1].robust_accuracy)
            self._progress.status = f" (last held-out robust accuracy {latest})"
        self._progress.begin(f"epoch {number} of {recipe.epochs}", number * per_epoch - state.step)
        saved = time.monotonic()
        for x, y in rest_of_epoch(self._trained_on, recipe, self._ranks, state.step):
            if self._ranks.leads and time.monotonic() - saved > _SAVE_EVERY:
                self._save(state)
                saved = time.monotonic()
            state.loss_sum += self._learner.learn(x, y, state.step, recipe.epochs * per_epoch)
            state.step += 1
            self._progress.advance(1)
        kept = with_normalization(self._learner.kept, recipe.mean, recipe.std)
        attack = recipe.attack if recipe.trades is None else trades_attack(recipe.attack)
        scores = accuracies(kept, self._held_out, self._threat, self._share, self._ranks, attack)
        state.epochs.append(Epoch(number, state.loss_sum / per_epoch, *scores))
        state.loss_sum, history = 0.0, self._history(state)
        if history.best.number == number:
            state.best = copied(self._learner.kept.state_dict())
        self._ranks.from_leader(lambda: self._save(state))
        self._ranks.from_leader(lambda: self._folder.publish(state, history))
        for notice in history.warnings:
            if notice.code == COLLAPSE:  # the others depend on which epoch ends up the best
                self._warn_once(notice)

    def _save(self, state: Snapshot) -> None:
        self._learner.save_to(state)
        state.model = self._identity()
        self._folder.save(state)

    def _warn_once(self, notice: Notice) -> None:
        if self._ranks.leads and notice not in self._warned:
            self._warned.add(notice)
            notice.warn()

    def _history(self, state: Snapshot) -> History:
        return History(tuple(state.epochs), len(self._held_out))

    def _names(self) -> dict[str, list[str]]:
        columns = getattr(self._model, "feature_names_in_", self._data.feature_names or ())
        classes = self._data.class_names or ()
        names = {"columns": columns, "classes": classes if len(classes) == self._classes else ()}
        return {kind: list(map(str, given)) for kind, given in names.items() if len(given)}

    def _identity(self) -> dict[str, Any]:
        with open_model(self._network, self._data, batch_size=self._share) as classifier:
            # Training folders of every version record the outputs for the first two samples.
            outputs = model_identity(classifier, self._data.inputs(torch.arange(2)))["outputs"]
            return probed_identity(classifier, self._data) | {"outputs": outputs}

    def _fingerprints(self) -> dict[str, str]:
        data = data_identity(self._data, self._threat, self._progress)
        layers = [
            (name, list(tensor.shape), str(tensor.dtype), tensor.requires_grad)
            for name, tensor in self._model.state_dict(keep_vars=True).items()
        ]
        parts = {f"names of the {kind}": names for kind, names in self._names().items()}
        further = self._data.sources.get("fingerprints", {})  # such as of --checkpoint
        return {"inputs": data["inputs"], "labels": data["labels"], **further} | {
            name: hashlib.sha256(repr(part).encode()).hexdigest()
            for name, part in {"model's layers": layers, **parts}.items()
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
