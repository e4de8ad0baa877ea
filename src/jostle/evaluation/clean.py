"""The clean pass, from which every evaluation starts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.engine import Runner
from jostle.evaluation.executor import Executor
from jostle.models.extras import passing
from jostle.parts.logits import as_seen, nearest_rivals, widen
from jostle.runs.dispatcher import Dispatcher, Work
from jostle.search.efforts import TRACKED_RIVALS
from jostle.search.evidence import Evidence

CLEAR_MARGIN = 1e-3
"""Of the logits' size. Covers float32's rounding on any device. TF32 is in `Traits.resolution`."""
_ROUNDING_NOISE = 0.1  # of that


@dataclass(frozen=True)
class CleanPass:
    """One row for each sample.

    Attributes:
        wrong, prediction, checked_margin, tied: As the checker sees the model's own outputs.
        rivals, rival_margins: The nearest wrong classes, by the logits that attacks see.
        size: The magnitude of the two logits that decide.
        floor, floor_shared, floor_classes: The lowest logit, whether several classes have it, and
            a checksum of which they are.
    """

    job: Tensor
    sample: Tensor
    wrong: Tensor
    prediction: Tensor
    checked_margin: Tensor
    tied: Tensor
    rivals: Tensor
    rival_margins: Tensor
    size: Tensor
    floor: Tensor
    floor_shared: Tensor
    floor_classes: Tensor

    @property
    def hides_logits(self) -> bool:
        """Whether low logits are cut to one value. Classes that are always masked do no harm."""
        floored = self.floor_shared | (self.floor == self.floor.mode().values)
        most = 2 * int(floored.sum()) > len(floored)
        return most and len(self.floor_classes[floored].unique()) > 1


def run_clean_pass(runner: Runner, dispatcher: Dispatcher) -> CleanPass:
    traits = runner.checker.classifier.traits
    rereads = traits.saturates
    tracked = min(
        TRACKED_RIVALS, runner.threat.goal.rival_count(runner.data.labels, traits.classes)
    )

    def classify(samples: Tensor, batch_size: int) -> Iterator[tuple[CleanPass, None]]:
        for batch in samples.split(batch_size):
            x, annotations = runner.fetch(batch)
            judgement = runner.checker.judge_clean(x, annotations, batch)
            with passing(annotations.extras):
                logits = widen(runner.gradients.logits(x)) if rereads else judgement.logits
            seen = widen(as_seen(logits, annotations.labels, annotations.goal))
            rivals = nearest_rivals(seen, annotations.labels, tracked)
            own, theirs = seen.gather(1, annotations.labels[:, None]), seen.gather(1, rivals)
            top, floor = judgement.logits.topk(2).values, logits.amin(1)
            at_floor = logits == floor[:, None]
            classes = torch.arange(1, logits.shape[1] + 1, device=logits.device)
            rows = CleanPass(
                job=batch,
                sample=batch,
                wrong=judgement.wrong,
                prediction=judgement.prediction,
                checked_margin=judgement.margin.double(),
                tied=top[:, 0] == top[:, 1],
                rivals=rivals.int(),
                rival_margins=own - theirs,
                size=torch.maximum(own, theirs[:, :1]).abs()[:, 0],
                floor=floor,
                floor_shared=at_floor.sum(1) > 1,
                floor_classes=(at_floor * classes**2).sum(1),
            )
            yield rows, None

    samples, cost = torch.arange(len(runner.data)), runner.checker.votes + rereads
    stages = ["clean pass"] * len(samples)
    kind = f"clean-{tracked}"  # releases differ in how many rivals they follow
    clean = dispatcher.run(Work(stages, kind, samples, 0, cost, classify, CleanPass, True))
    assert clean is not None
    return clean


def clear_margins(sizes: Tensor, error: float) -> Tensor:
    """The margins below which examples outlast a relative `error` in logits of these sizes."""
    # Logits that happen to be near zero carry the same absolute error as the others.
    return -error * torch.maximum(sizes, sizes.median())


def first_evidence(executor: Executor, clean: CleanPass) -> Evidence:
    record, threat, traits = executor.record, executor.threat, executor.traits
    error = -clear_margins(clean.size, max(CLEAR_MARGIN, traits.resolution))
    noise = 0.5 / math.sqrt(executor.gradients.draws) if traits.random else _ROUNDING_NOISE
    can_change = threat.leaves_room() & bool(executor.free_features)
    return Evidence.before_attacks(
        record.correct & can_change,
        record.judged,
        clean.rivals,
        clean.rival_margins,
        -error,
        noise * error,
    )
