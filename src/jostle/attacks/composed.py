"""A gradient attack as a composition of parts."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from torch import Tensor

from jostle.attacks.base import CallableAttack
from jostle.engine import Probe, Task
from jostle.errors import InputError, require_choice, require_count
from jostle.models.reader import Objective
from jostle.parts.losses import TMIFPE, Loss
from jostle.parts.schedules import Constant, Cosine, Schedule
from jostle.parts.starts import Start, Zero
from jostle.parts.updates import Iterate, Pace, ScaleFreeRGD, Update


@dataclass(frozen=True)
class Attack(CallableAttack[Iterate]):
    """loss × update × schedule × start. Call it as `attack(model, x, y, eps=8/255)`.

    Args:
        loss: A part from `jostle.parts`, or a function (logits, labels, targets or None) that
            gives one value per sample to maximise.
        update: How a gradient moves the point.
        schedule: A part, or a function from the share of steps taken to a factor on the step.
            By default a cosine for `ScaleFreeRGD`, which is designed for it, and else constant.
        start: The first point.
        steps: The number of gradients per run.
        keep: Return the point of least margin ("best"), or the "last" one.
        rivals: Run once against each of this many wrong classes with the highest clean logits.
        stop_early: Leave a sample at its first success, and spend nothing more on it.
    """

    _: KW_ONLY
    loss: Loss = field(default_factory=TMIFPE)
    update: Update = field(default_factory=ScaleFreeRGD)
    schedule: Schedule | None = None
    start: Start = field(default_factory=Zero)
    steps: int = 10
    keep: Literal["best", "last"] = "best"
    rivals: int = 0
    stop_early: bool = False

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_count("rivals", self.rivals, least=0)
        require_choice("keep", self.keep, ("best", "last"))
        if self.keep == "last" and (self.rivals or self.stop_early):
            raise InputError("rivals and stop_early compare margins, so they need keep='best'.")
        if self.schedule is None:
            rule = getattr(self.update, "rule", self.update)
            schedule = Cosine() if isinstance(rule, ScaleFreeRGD) else Constant()
            object.__setattr__(self, "schedule", schedule)
        for name, fits, example in (
            ("loss", callable(self.loss), "TMIFPE()"),
            ("update", isinstance(self.update, Update), "RGD(step=20.0)"),
            ("schedule", callable(self.schedule), "Cosine()"),
            ("start", isinstance(self.start, Start), "Uniform()"),
        ):
            if not fits or isinstance(getattr(self, name), type):
                raise InputError(
                    f"{name} must be a part such as jostle.parts.{example}, with the "
                    f"parentheses; got {getattr(self, name)!r}."
                )

    def _length(self) -> int:
        return self.steps

    def _begin(self, task: Task) -> Iterate:
        return Iterate.at(self.start._point(task.region, task.streams))

    def _step(self, task: Task, state: Iterate, step: Tensor, probe: Probe) -> Iterate:
        assert self.schedule is not None
        progress = step[:, None].to(state.point.dtype) / self.steps
        pace = Pace(self.schedule(progress), first=step[:, None] == 0)
        gradient = self._gradient(task, state.point, step, probe)
        return self.update._advance(state, gradient, pace, task.region)

    def _gradient(self, task: Task, point: Tensor, step: Tensor, probe: Probe) -> Tensor:
        return probe.gradient(point, self._objective(task)).gradient

    def _objective(self, task: Task) -> Objective:
        return lambda logits: self.loss(logits, task.labels, task.targets)

    def _unread(self, state: Iterate) -> Tensor:
        return state.point

    def _rival_count(self) -> int:
        return self.rivals

    def _keeps_last(self) -> bool:
        return self.keep == "last"

    def _stops_early(self) -> bool:
        return self.stop_early
