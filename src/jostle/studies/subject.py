"""A model, its samples and a threat: what attacks are measured on."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from jostle.attacks import Attack
from jostle.attacks.base import CallableAttack
from jostle.data.samples import Samples
from jostle.engine import Checker
from jostle.evaluation.request import Request
from jostle.models.classifier import Classifier, Model
from jostle.models.opening import open_model
from jostle.parts import Zero
from jostle.report import wording
from jostle.report.folders import short_path
from jostle.runs.fingerprints import data_identity
from jostle.runs.progress import Progress
from jostle.studies.cache import Cache, Tensors
from jostle.studies.identity import SEEDS_APART, behaviour, identify
from jostle.threat import Threat

_PIECE_VALUES = 32_000_000
_LARGEST_PIECE = 2000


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
        self.name, self.model, self.data, self.threat = short_path(name), model, data, threat
        self.device, self.cache, self.progress = device, cache, progress
        self._piece_size = max(1, min(_LARGEST_PIECE, _PIECE_VALUES // math.prod(data.shape[1:])))
        data_key = data_identity(data, threat, progress)
        pieces = torch.arange(len(data)).split(self._piece_size)
        request = Request(threat=threat, batch_size=batch_size)
        with open_model(model, data, batch_size=batch_size, device=device) as classifier:
            self.batch_size = request.batch_size_for(classifier, data)
            classifier.check_classes("labels", data.labels)
            self.classes = classifier.classes
            self.correct = self._classify(classifier)
            """Which samples the model gets right without an attack. Never read from the cache."""
            observed = behaviour(classifier, data, self.batch_size) | {"right": self.correct}
            self.identity = identify(cache, classifier, data, data_key, observed, pieces)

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

    @contextmanager
    def opened(self) -> Iterator[Classifier]:
        with open_model(
            self.model, self.data, batch_size=self.batch_size, device=self.device
        ) as classifier:
            yield classifier

    def logits(self, x: Tensor) -> Tensor:
        with self.opened() as classifier:
            return torch.cat([classifier(batch) for batch in x.split(self.batch_size)])

    def survivors(self, attack: CallableAttack[Any], seeds: int, label: str) -> Tensor:
        """Mark the samples that are right both before and after `attack`, as (runs, samples)."""

        def survive(piece: Piece) -> Tensors:
            return {"survived": ~self.broken(piece, self.attacked(attack, piece))}

        key = ["survivors", attack]
        runs = (self.measure(label, key, survive, seed) for seed in seeds_for(attack, seeds))
        return torch.stack([self.spread(run.get("survived")) for run in runs])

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
        """Extend the flags of the samples that `measure` saw to all, with false for the others."""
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
        """Join the tensors that `work` gives for each piece. `key` says what `work` does.

        `among` marks the samples to measure, by default the correct ones. With none, it gives {}.
        """
        chosen = (self.correct if among is None else among).nonzero()[:, 0]
        threat = [self.eps, str(self.threat.norm), self.threat.bounds]
        self.progress.begin(wording.printable(label), len(chosen))
        found = []
        for number, index in enumerate(chosen.split(self._piece_size) if len(chosen) else ()):
            own_seed = seed + number * SEEDS_APART

            def measure_piece(index: Tensor = index, seed: int = own_seed) -> Tensors:
                x, y = self.data.inputs(index), self.data.labels[index]
                return work(Piece(index, x.to(self.device), y.to(self.device), seed))

            whole_key = [self.identity, threat, key, own_seed, index.tolist()]
            found.append(self.cache.remember(whole_key, measure_piece))
            self.progress.advance(len(index))
        return {name: torch.cat([part[name] for part in found]) for name in (found or [{}])[0]}

    def _classify(self, classifier: Classifier) -> Tensor:
        self.progress.begin("clean", len(self.data))
        wrong = []
        for index in torch.arange(len(self.data)).split(self.batch_size):
            x, y = self.data.inputs(index).to(self.device), self.data.labels[index].to(self.device)
            wrong.append(Checker(classifier).judge_clean(x, y, index).wrong)
            self.progress.advance(len(index))
        return ~torch.cat(wrong).cpu()


def seeds_for(attack: CallableAttack[Any], count: int) -> range:
    """Give the seeds to run `attack` with: only one if it has no random start."""
    return range(1 if isinstance(attack, Attack) and isinstance(attack.start, Zero) else count)
