"""An attack's only way to the model. Whatever it sees inside the region is noted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from jostle.devices import surely
from jostle.engine.jobs import Findings, Task
from jostle.engine.queries import Asking, Query
from jostle.models.gradients import Gradients, Objective, Reading, Softness
from jostle.parts.logits import as_seen, lead, widen
from jostle.rows import choose


@dataclass(frozen=True)
class OfOutputs:
    """An objective of the model's own outputs, and not of the logits that stand for the goal."""

    objective: Objective

    def __call__(self, outputs: Tensor) -> Tensor:
        return self.objective(outputs)


class Probe:
    """Takes and gives flat rows. `inside` marks the rows that lie in the region: by default all."""

    def __init__(
        self,
        gradients: Gradients,
        task: Task,
        findings: Findings,
        age: Tensor,
        running: Tensor,
        loss: Objective | None,
    ) -> None:
        self.age = age
        """Each job's step, on the host."""
        self._gradients, self._task, self._findings, self._loss = gradients, task, findings, loss
        self.running: Tensor | bool = True if task.ends_below is None else running

    def logits(self, points: Tensor, inside: Tensor | None = None) -> Asking[Tensor]:
        points = self._storable(points, inside)
        logits = yield self._query(points)
        self._note(points, logits, inside)
        return self._seen(logits)

    def gradient(
        self,
        points: Tensor,
        objective: Objective,
        inside: Tensor | None = None,
        softness: Softness | None = None,
    ) -> Asking[Reading]:
        return next((yield from self.gradients(points, [objective], inside, softness)))

    def gradients(
        self,
        points: Tensor,
        objectives: Sequence[Objective],
        inside: Tensor | None = None,
        softness: Softness | None = None,
    ) -> Asking[Iterator[Reading]]:
        """Several gradients for the price of one forward pass."""
        points = self._storable(points, inside)
        seeing = [partial(self._value, objective) for objective in objectives]
        readings = iter((yield self._query(points, seeing, softness)))
        first = next(readings)
        self._note(points, first.logits, inside)
        return map(self._cleaned, chain([first], readings))

    def _query(
        self, points: Tensor, objectives: Sequence[Objective] = (), softness: Softness | None = None
    ) -> Query:
        x = points.reshape(-1, *self._task.region.shape)
        return Query(self._gradients, x, self._task.extras, objectives, softness)

    def _seen(self, logits: Tensor) -> Tensor:
        task = self._task
        if task.must_reach_target:
            return logits
        return as_seen(task.goal.scores(logits), task.labels, task.goal)

    def _value(self, objective: Objective, logits: Tensor) -> Tensor:
        return objective(logits if isinstance(objective, OfOutputs) else self._seen(logits))

    def _storable(self, points: Tensor, inside: Tensor | None) -> Tensor:
        """On a lossy grid, read the model where the stored example would lie."""
        region = self._task.region
        if not region.grid.lossy:
            return points
        snapped = region.snap(points)
        return snapped if inside is None else snapped.where(inside[:, None], points)

    def _note(self, points: Tensor, logits: Tensor, inside: Tensor | None) -> None:
        task, findings = self._task, self._findings
        if task.keep == "last":
            return
        loss = None if self._loss is None else self._value(self._loss, logits).to(points.dtype)
        own = task.goal.scores(logits)
        logits = widen(as_seen(own, task.labels, task.goal)).to(points.dtype)
        if isinstance(self.running, Tensor):
            inside = self.running if inside is None else inside & self.running
        correct = logits.gather(1, task.labels[:, None])
        if inside is not None:
            correct = correct.where(inside[:, None], torch.nan)  # NaN never counts as better
        highest, leader = logits.scatter(1, task.labels[:, None], -torch.inf).max(1)
        margin = correct[:, 0] - highest
        if task.must_reach_target and task.targets is not None:  # a label may be its target
            margin = margin.where(task.labels != task.targets, -lead(widen(own), task.targets))
        if task.keep == "nearest" and task.enough is not None:
            distance = task.region.norm.size(points - task.region.center)[:, 0]
            loss = distance.neg().where(margin < task.enough, -torch.inf)
        if loss is None:
            # Of two ties, one against a lower class is the success.
            wins_tie = (margin == 0) & (leader < task.labels) & (findings.margin == 0)
            better = (margin < findings.margin) | wins_tie
        else:
            better = (loss > findings.loss) & ~margin.isnan()
            findings.loss = loss.where(better, findings.loss)
        findings.point = choose(better[:, None], points, findings.point)
        findings.margin = margin.where(better, findings.margin)
        if task.rivals is not None and task.rivals.shape[1] < logits.shape[1] - 1:
            findings.leader = leader.where(better, findings.leader)
        if task.rivals is not None:
            margins = correct - logits.gather(1, task.rivals)
            findings.rival_margins = findings.rival_margins.fmin(margins)

    def _cleaned(self, reading: Reading) -> Reading:
        """Count useless gradients, and zero what is not finite or may not move."""
        region, findings = self._task.region, self._findings
        gradient = reading.gradient.flatten(1)
        peak = gradient.abs().amax(1)
        findings.gradients = findings.gradients + self.running
        findings.zero_gradients = findings.zero_gradients + ((peak == 0) & self.running)
        findings.nan_gradients = findings.nan_gradients + (~peak.isfinite() & self.running)
        if not surely(peak, torch.isfinite):
            gradient = gradient.nan_to_num(0, 0, 0)
        if region.masked:
            gradient = gradient.where(region.low < region.high, 0)
        return Reading(self._seen(reading.logits), reading.value, gradient)
