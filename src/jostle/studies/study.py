"""One run of a study: its options, its cache, and the models and samples that it names."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from jostle.data.samples import Samples
from jostle.data.subset import Subset, limit
from jostle.errors import InputError
from jostle.models.classifier import Model
from jostle.models.normalized import with_normalization
from jostle.report.wording import counted
from jostle.runs.progress import Progress
from jostle.studies.cache import Cache
from jostle.studies.options import Options
from jostle.studies.subject import Subject
from jostle.threat import L2, LINF, Threat, parse_norm

_MOST_HELD_OUT = 5  # one sample in this many


@dataclass(frozen=True)
class Study:
    options: Options
    cache: Cache
    progress: Progress
    load: Callable[[str], tuple[Model, Samples, torch.device]]
    """Loads --model on its device, and the data that a flag such as "tune_data" names."""
    load_data: Callable[[str], Samples]
    """Loads such data for a study that has no model yet."""

    @property
    def steps(self) -> int:
        """The number of steps, in a study that takes only one."""
        return self.options.steps[0]

    def subject(self) -> Subject:
        """Load --model and --data."""
        model, data, device = self.load("data")
        return self._named_subject(model, self.limited(data), device)

    def subject_and_tuning(self) -> tuple[Subject, Subject]:
        """Load --model and --data, and other samples to choose step sizes with."""
        model, data, device = self.load("data")
        tuning = self.load("tune_data")[1] if self.options.tune_data else None
        data, tuning = self.split(data, tuning)
        return self._named_subject(model, data, device), self._named_subject(model, tuning, device)

    def subject_of(self, name: str, model: Model, data: Samples, device: torch.device) -> Subject:
        options, norm = self.options, parse_norm(self.options.norm, [LINF, L2])
        threat = Threat.build(data.shape, options.eps, norm.name, options.bounds)
        return Subject(
            name, model, data, threat, device, options.batch_size, self.cache, self.progress
        )

    def limited(self, data: Samples) -> Samples:
        return limit(data, self.options.limit or len(data))

    def split(self, data: Samples, tuning: Samples | None) -> tuple[Samples, Samples]:
        """Give the samples to test on and to tune on. Without `tuning`, hold some of `data` out."""
        tested, wanted = self.limited(data), self.options.tune_limit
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

    def _named_subject(self, model: Model, data: Samples, device: torch.device) -> Subject:
        model = with_normalization(model, self.options.mean, self.options.std)
        subject = self.subject_of(self.options.model, model, data, device)
        if not subject.correct.any():
            raise InputError(
                f"The model gets none of the {counted(len(data), 'sample')} right, so there is "
                "nothing to attack. Check the checkpoint, the labels, --mean and --std."
            )
        return subject


def require_distinct(data: Samples, other: Samples, flag: str) -> None:
    """Refuse the same set twice, under whatever name, judged by its first and last input."""
    ends = torch.tensor([0, len(data) - 1])
    if data.shape == other.shape and data.inputs(ends).equal(other.inputs(ends)):
        raise InputError(
            f"{flag} must hold other samples than --data, or the figures would flatter whatever "
            "was fitted to them. Give separate sets."
        )
