"""Gives jobs their inputs, runs them in the loop, and has their examples checked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.devices import send
from jostle.engine.annotations import Annotations
from jostle.engine.checker import Checker
from jostle.engine.jobs import Findings, Jobs, Task
from jostle.engine.loop import Method, Queue, run_jobs
from jostle.engine.outcomes import Checked, Outcomes
from jostle.errors import InputError
from jostle.models.extras import passing
from jostle.models.gradients import Gradients
from jostle.rows import map_leaves, take
from jostle.threat import Threat


@dataclass(frozen=True)
class Runner:
    """Runs attacks on one model, for one data set under one threat."""

    data: Samples
    threat: Threat
    gradients: Gradients
    checker: Checker
    starts: Callable[[Tensor], Tensor] | None = None
    """Gives, for some samples, the flat points at which their jobs start."""

    def inputs(self, samples: Tensor) -> Tensor:
        return send(self.data.inputs(samples), self.gradients.classifier.attack_device)

    def annotations(self, samples: Tensor) -> Annotations:
        device = self.gradients.classifier.attack_device
        return Annotations.of(self.data, self.threat.goal, samples, device)

    def fetch(self, samples: Tensor) -> tuple[Tensor, Annotations]:
        return self.inputs(samples), self.annotations(samples)

    def logits(self, x: Tensor, annotations: Annotations) -> Tensor:
        """Compute the logits as attacks see them, where every goal is a misclassification."""
        with passing(annotations.extras):
            return annotations.seen(self.gradients.logits(x))

    def run(
        self, method: Method[Any], jobs: Jobs, batch_size: int, chosen: Tensor | None = None
    ) -> Iterator[Findings]:
        """Run all jobs or the `chosen` ones. Findings come in batches, in any order."""
        chosen = torch.arange(len(jobs)) if chosen is None else chosen
        return (found for _, found in run_jobs([self.queue(method, jobs, chosen)], batch_size))

    def queue(self, method: Method[Any], jobs: Jobs, chosen: Tensor) -> Queue:
        """Make the `chosen` jobs ready for the loop, which loads their inputs as they start."""
        require_support(method, self.threat)

        def load(numbers: Tensor) -> Task:
            batch = take(jobs, numbers)
            x, annotations = self.fetch(batch.samples)
            region = self.threat.around(x, batch.samples)
            with passing(annotations.extras):
                clean_logits = self.gradients.logits(x) if method._needs_clean_logits() else None
            return Task(
                **vars(map_leaves(lambda column: send(column, x.device), batch))
                | {"factors": batch.factors},
                **vars(annotations),
                region=region,
                clean_logits=clean_logits,
                start=self.starts and send(self.starts(batch.samples), x.device).to(region.center),
            )

        return Queue(method, chosen, load, self.gradients)

    def outcomes(self, jobs: Jobs, found: Findings) -> Checked:
        """Have the examples among the findings checked, and keep the points that `jobs` want."""
        # A tie can be a success too: the checker decides. Jobs without `enough` only measure.
        hopeful = (found.margin.cpu() <= 0) & (jobs.enough is not None)
        outcomes = outcomes_of(found, jobs)
        if jobs.keep == "nearest" and jobs.store_below is not None:
            outcomes.distance[:] = -found.loss
            hopeful &= outcomes.distance < jobs.store_below[found.job]
        outcomes, examples = self.check(outcomes, found.point, hopeful)
        if jobs.keep != "nearest" and jobs.store_below is not None:
            outcomes.stored[:] |= outcomes.margin < jobs.store_below[found.job]
            like = self.data.inputs(outcomes.sample[:1]).cpu()
            points = found.point[outcomes.stored].view(-1, *like.shape[1:]).to(like)
            points[outcomes.broken[outcomes.stored]] = examples.to(points)
            examples = points
        return outcomes, examples

    def check(self, outcomes: Outcomes, points: Tensor, hopeful: Tensor) -> Checked:
        """Round the `hopeful` points to values that can be stored, and ask the checker."""
        rows = hopeful.cpu().nonzero()[:, 0]
        if not len(rows):
            return self.no_examples(outcomes)
        x = self.inputs(outcomes.sample[rows])
        return self.confirm(
            outcomes, rows, x, self.storable(x, outcomes.sample[rows], points[rows])
        )

    def check_foreign(
        self, outcomes: Outcomes, x: Tensor, candidates: Tensor, wanted: Tensor
    ) -> Checked:
        """Check candidates from outside jostle. Only the `wanted` ones are shown to the model."""
        candidates, inside = self.threat.drawn_in(x, candidates.to(x.device), outcomes.sample)
        outcomes.outside[:] = ~inside.cpu()
        rows = (wanted & (inside & (candidates != x).flatten(1).any(1)).cpu()).nonzero()[:, 0]
        if not len(rows):
            return self.no_examples(outcomes)
        checked = self.confirm(outcomes, rows, x[rows], candidates[rows])
        outcomes.margin[:] = outcomes.checked_margin
        return checked

    def confirm(self, outcomes: Outcomes, rows: Tensor, x: Tensor, candidates: Tensor) -> Checked:
        """Write the checker's verdicts on the candidates into these `rows` of `outcomes`."""
        samples = outcomes.sample[rows]
        annotations = self.annotations(samples)
        broken, judgement = self.checker.confirm(self.threat, x, candidates, annotations, samples)
        broken &= judgement.clear  # among many candidates, some win a close vote by chance
        outcomes.broken[rows] = outcomes.stored[rows] = broken.cpu()
        outcomes.prediction[rows] = judgement.prediction.cpu()
        outcomes.checked_margin[rows] = judgement.margin.double().cpu()
        outcomes.distance[rows] = self.threat.distance(x, candidates).cpu()
        return outcomes, candidates[broken]

    def storable(self, x: Tensor, samples: Tensor, points: Tensor) -> Tensor:
        """Give flat points the type and the shape of `x`, without leaving the threat."""
        return self.threat.around(x, samples).snap(points).to(x.dtype).view(x.shape)

    def no_examples(self, outcomes: Outcomes) -> Checked:
        # When tables are joined, uint8 gives way to the type of real examples.
        return outcomes, torch.empty(0, *self.data.shape[1:], dtype=torch.uint8)


def require_support(method: Method[Any], threat: Threat) -> None:
    if not method._supports(threat.norm):
        cure = " Use Attack() with its default update, or Square()." * threat.norm.is_count
        raise InputError(f"{type(method).__name__} is not defined under {threat.norm}.{cure}")


def require_samples_to_attack(data: Samples, threat: Threat) -> None:
    if not threat.goal.applies(data.labels).any():
        raise InputError(
            "Every sample is labelled as its target, so none is left to attack. The targets are "
            "the classes that the attacker wants, not the labels."
        )


def outcomes_of(found: Findings, jobs: Jobs) -> Outcomes:
    """Turn findings into outcomes that have not been checked yet."""
    seen = {name: column for name, column in vars(found).items() if name != "job"}
    return Outcomes.blank(found.job, jobs.samples[found.job], **seen)
