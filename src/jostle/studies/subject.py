"""A model, its samples and a threat: what attacks are measured on."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor

from jostle.attacks import Attack
from jostle.attacks.base import CallableAttack
from jostle.data.samples import Samples
from jostle.engine import Checker
from jostle.errors import InputError
from jostle.evaluation.request import Request
from jostle.models.classifier import Classifier, Model
from jostle.models.opening import open_model
from jostle.parts import Zero
from jostle.report import wording
from jostle.results.store import Table as Tensors
from jostle.runs.fingerprints import data_identity, model_identity
from jostle.runs.identity import same_model
from jostle.runs.progress import Progress
from jostle.studies.cache import Cache
from jostle.threat import Threat

_PIECE_VALUES = 32_000_000
_LARGEST_PIECE = 2000
_SEEDS_APART = 1_000_003


@dataclass(frozen=True)
class Piece:
    """Some samples on the model's device, with a seed of their own for random starts."""

    index: Tensor
    x: Tensor
    y: Tensor
    seed: int


class Subject:
    """Works through the samples in pieces, and keeps each piece's measurements in the cache."""

    def __init__(
        self,
        name: str,
        model: Model,
        data: Samples,
        threat: Threat,
        device: torch.device,
        batch_size: int | None,
        cache: Cache,
        progress: Progress,
    ) -> None:
        self.name, self.model, self.data, self.threat = name, model, data, threat
        self.device, self.cache, self.progress = device, cache, progress
        features = math.prod(data.shape[1:])
        request = Request(threat=threat, batch_size=batch_size)
        self.batch_size = request.batch_size_for(features, device)
        self._piece_size = max(1, min(_LARGEST_PIECE, _PIECE_VALUES // features))
        with self.opened() as classifier:
            classifier.check_classes("labels", data.labels)
            self.classes = classifier.classes
            self.identity = [self._model_key(classifier), data_identity(data, threat, progress)]
        clean = self.measure("clean", None, self._classify, among=torch.ones(len(data)).bool())
        self.correct = clean["right"]
        """Which samples the model gets right without an attack."""

    @property
    def eps(self) -> float:
        return float(self.threat.eps)

    def at(self, eps: float) -> Self:
        other = copy(self)
        other.threat = self.threat.at(eps)
        return other

    def describe(self) -> str:
        threat = f" {self.threat.norm}, ε = {wording.radius(self.eps)}." if self.eps else ""
        return (
            f"Model {self.name} on {wording.counted(len(self.data), 'sample')}, with a clean "
            f"accuracy of {wording.percent(float(self.correct.double().mean()))}.{threat}"
        )

    def require_correct_samples(self) -> None:
        if not self.correct.any():
            raise InputError(
                f"The model gets none of the {wording.counted(len(self.data), 'sample')} right, so "
                "there is nothing to attack. Check the checkpoint, the labels, --mean and --std."
            )

    @contextmanager
    def opened(self) -> Iterator[Classifier]:
        with open_model(
            self.model, self.data, batch_size=self.batch_size, device=self.device
        ) as classifier:
            yield classifier

    def survivors(
        self, attack: CallableAttack[Any], seeds: int = 1, label: str = "attack"
    ) -> Tensor:
        """(runs, samples): right both before and after `attack`. One run if it draws nothing."""

        def survive(piece: Piece) -> Tensors:
            return {"survived": ~self.broken(piece, self.attacked(attack, piece))}

        runs = []
        for seed in range(runs_of(attack, seeds)):
            found = self.measure(label, ["survivors", attack], survive, seed)
            runs.append(self.spread(found.get("survived")))
        return torch.stack(runs)

    def attacked(self, attack: CallableAttack[Any], piece: Piece) -> Tensor:
        return attack(
            self.model,
            piece.x,
            piece.y,
            eps=self.eps,
            norm=self.threat.norm.name,
            bounds=self.threat.bounds,
            seed=piece.seed,
            batch_size=self.batch_size,
        )

    def broken(self, piece: Piece, candidates: Tensor) -> Tensor:
        batches = (t.split(self.batch_size) for t in (piece.x, candidates, piece.y, piece.index))
        with self.opened() as classifier:
            confirm = Checker(classifier).confirm
            return torch.cat([confirm(self.threat, *b)[0] for b in zip(*batches, strict=True)])

    def spread(self, flags: Tensor | None, among: Tensor | None = None) -> Tensor:
        """From a flag for each sample that `measure` saw to one for all: false for the others."""
        whole, seen = torch.zeros_like(self.correct), self.correct if among is None else among
        return whole if flags is None else whole.masked_scatter_(seen, flags)

    def measure(
        self,
        label: str,
        key: object,
        work: Callable[[Piece], Tensors],
        seed: int = 0,
        among: Tensor | None = None,
    ) -> Tensors:
        """The tensors that `work` gives for each piece, joined. `key` says what `work` does.

        It sees the samples marked in `among`: by default the correct ones. If none, it gives {}.
        """
        chosen = (self.correct if among is None else among).nonzero()[:, 0]
        threat = [self.eps, str(self.threat.norm), self.threat.bounds] if key else None
        self.progress.begin(wording.printable(label), len(chosen))
        found = []
        for number, index in enumerate(chosen.split(self._piece_size) if len(chosen) else ()):
            own_seed = seed + number * _SEEDS_APART

            def measure_piece(index: Tensor = index, seed: int = own_seed) -> Tensors:
                x, y = self.data.inputs(index), self.data.labels[index]
                return work(Piece(index, x.to(self.device), y.to(self.device), seed))

            whole_key = [self.identity, threat, key, own_seed, index.tolist()]
            found.append(self.cache.remember(whole_key, measure_piece))
            self.progress.advance(len(index))
        return {name: torch.cat([part[name] for part in found]) for name in (found or [{}])[0]}

    def _classify(self, piece: Piece) -> Tensors:
        batches = zip(
            *(t.split(self.batch_size) for t in (piece.x, piece.y, piece.index)), strict=True
        )
        with self.opened() as classifier:
            judge = Checker(classifier).judge_clean
            return {"right": torch.cat([~judge(*batch).wrong for batch in batches])}

    def _model_key(self, classifier: Classifier) -> list[object]:
        """The weights, and a number that tells apart models that share them but not their code."""
        first = self.data.inputs(torch.arange(1))
        new = model_identity(classifier, first)
        key = [new["weights"], str(classifier.dtype), first.flatten()[:256].tolist()]
        outputs = {"outputs": torch.tensor(new["outputs"])}
        for variant in count():
            seen = self.cache.remember(["model", key, variant], lambda: outputs)
            if same_model(new | {"outputs": seen["outputs"].tolist()}, new):
                break
        return [*key[:2], variant]


def runs_of(attack: CallableAttack[Any], seeds: int) -> int:
    return 1 if isinstance(attack, Attack) and isinstance(attack.start, Zero) else seeds
