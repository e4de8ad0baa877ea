"""One run of a study: its options, its cache, and the models and samples that it names."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from jostle.data.samples import Samples
from jostle.data.subset import Subset, limit
from jostle.errors import InputError
from jostle.models.classifier import Model
from jostle.models.normalized import with_normalization
from jostle.runs.progress import Progress
from jostle.studies.cache import Cache
from jostle.studies.options import Options
from jostle.studies.subject import Subject
from jostle.threat import Threat

_MOST_HELD_OUT = 5  # one sample in this many


@dataclass(frozen=True)
class Source:
    """A model on its device, and all of a data set, fitted to that model."""

    model: Model
    data: Samples
    device: torch.device


@dataclass(frozen=True)
class Study:
    options: Options
    cache: Cache
    progress: Progress
    load: Callable[[str, Path | None, Path], Source]
    """Takes a model as --model names it, its checkpoint, and the data's path."""
    load_data: Callable[[Path], Samples]
    """For a study that has no model yet."""

    @property
    def steps(self) -> int:
        """For a study that takes one number of steps."""
        assert self.options.steps
        return self.options.steps[0]

    @property
    def seeds(self) -> int:
        return self.options.seeds or 1

    def subject(self) -> Subject:
        """--model on --data."""
        source = self._source(self.options.data)
        return self._subject(source, self.limited(source.data))

    def subject_and_tuning(self) -> tuple[Subject, Subject]:
        """--model on --data, and on other samples to choose step sizes with."""
        source = self._source(self.options.data)
        tuning = self.options.tune_data and self._source(self.options.tune_data).data
        tested, tuning = self.split(source.data, tuning or None)
        return self._subject(source, tested), self._subject(source, tuning)

    def subject_of(self, name: str, model: Model, data: Samples, device: torch.device) -> Subject:
        options = self.options
        bounds = options.bounds or (0.0, 1.0)
        threat = Threat.build(data.shape, options.eps or 0.0, options.norm or "Linf", bounds)
        return Subject(
            name, model, data, threat, device, options.batch_size, self.cache, self.progress
        )

    def limited(self, data: Samples) -> Samples:
        return limit(data, self.options.limit or len(data))

    def split(self, data: Samples, tuning: Samples | None) -> tuple[Samples, Samples]:
        """The samples to test on and those to tune on, which come from `data` if there are none."""
        options, tested = self.options, self.limited(data)
        wanted = options.tune_limit or len(data)
        if tuning is not None:
            require_distinct(data, tuning, "--tune-data")
            return tested, limit(tuning, wanted)
        count = min(wanted, len(data) // _MOST_HELD_OUT)
        if not count:
            raise InputError(
                f"{len(data)} samples are too few to hold some out for the step search. "
                "Give other samples with --tune-data."
            )
        everything, spare = torch.arange(len(data)), torch.ones(len(data), dtype=torch.bool)
        spare[everything if tested.origin is None else tested.origin] = False
        pool = everything[spare] if spare.sum() >= count else everything
        held = pool[torch.arange(count) * len(pool) // count]  # evenly, as data may be sorted
        if spare.sum() < count:
            rest = everything[~torch.isin(everything, held)]
            tested = self.limited(Subset(data, rest, "those not held out"))
        return tested, Subset(data, held, "held out")

    def _source(self, data: Path | None) -> Source:
        assert self.options.model is not None
        assert data is not None
        return self.load(self.options.model, self.options.checkpoint, data)

    def _subject(self, source: Source, data: Samples) -> Subject:
        model = with_normalization(source.model, self.options.mean, self.options.std)
        subject = self.subject_of(str(self.options.model), model, data, source.device)
        subject.require_correct_samples()
        return subject


def require_distinct(data: Samples, other: Samples, flag: str) -> None:
    """Refuse the same set twice, under whatever name, judged by its first and last input."""
    ends = torch.tensor([0, len(data) - 1])
    if data.shape == other.shape and data.inputs(ends).equal(other.inputs(ends)):
        raise InputError(
            f"{flag} must hold other samples than --data, or the figures would flatter whatever "
            "was fitted to them. Give separate sets."
        )
