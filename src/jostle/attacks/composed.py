"""A gradient attack as a composition of parts."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from torch import Tensor

from jostle.attacks import own_parts
from jostle.attacks.base import CallableAttack
from jostle.devices import send
from jostle.engine import Asking, Probe, Task
from jostle.engine.jobs import Keep
from jostle.errors import InputError, require_choice, require_count
from jostle.models.gradients import Objective, Reading
from jostle.parts.losses import TMIFPE, Loss
from jostle.parts.schedules import Constant, Cosine, Schedule
from jostle.parts.starts import Corner, Start, Zero
from jostle.parts.step import Step, Update
from jostle.parts.updates import Momentum, Rule, ScaleFreeRGD
from jostle.threat import Norm
from jostle.threat.criterion_goal import CriterionGoal

_NUDGE = 0.01  # of the radius

AttackState = tuple[Tensor, Any]
"""The point, and the update rule's own state."""


@dataclass(frozen=True)
class Attack(CallableAttack[AttackState]):
    """A gradient attack that is made of a loss, an update rule, a schedule and a start.

    Call it as `attack(model, x, y, eps=8/255)`.

    Args:
        loss: A part from `jostle.parts`, or a function (logits, labels, targets or None) that
            gives one value per sample to maximise. It also gets the keyword arguments
            `clean_inputs` and `clean_logits`, if it names them.
        update: How a gradient moves the point: a part, or any object with `init` and `update`.
        schedule: A part, or a function from the share of steps taken to a factor on the step.
            By default a cosine for `ScaleFreeRGD`, which is designed for it, and else constant.
        start: The first point: a part, or a function of the clean inputs. It also gets the
            keyword arguments `eps`, `labels` and `index`, if it names them.
        steps: The number of gradients per run.
        keep: Return the point of least margin ("best"), that of highest "loss", or the "last" one.
        rivals: Run once against each of this many wrong classes with the highest clean logits.
        stop_early: Leave a sample at its first success, and spend nothing more on it.
    """

    _: KW_ONLY
    loss: Loss = field(default_factory=TMIFPE)
    update: Update = field(default_factory=ScaleFreeRGD)
    schedule: Schedule | None = None
    start: Start | Callable[..., Tensor] = field(default_factory=Zero)
    steps: int = 10
    keep: Keep = "best"
    rivals: int = 0
    stop_early: bool = False
    # Marks a default schedule, so that `dataclasses.replace` chooses it anew for another update.
    _usual_schedule: Schedule | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_count("rivals", self.rivals, least=0)
        require_choice("keep", self.keep, ("best", "loss", "last"))
        if self.keep != "best" and (self.rivals or self.stop_early):
            raise InputError("rivals and stop_early compare margins, so they need keep='best'.")
        if self.schedule is self._usual_schedule or self.schedule is None:
            rule = getattr(self.update, "rule", self.update)
            schedule = Cosine() if isinstance(rule, ScaleFreeRGD) else Constant()
            object.__setattr__(self, "schedule", schedule)
            object.__setattr__(self, "_usual_schedule", schedule)
        for name, fits, example in (
            ("loss", callable(self.loss), "TMIFPE()"),
            ("update", isinstance(self.update, Update), "RGD(step=20.0)"),
            ("schedule", callable(self.schedule), "Cosine()"),
            ("start", isinstance(self.start, Start) or callable(self.start), "Uniform()"),
        ):
            if not fits or isinstance(getattr(self, name), type):
                own = "an object with init and update" if name == "update" else "a function"
                raise InputError(
                    f"{name} must be a part such as jostle.parts.{example}, with the "
                    f"parentheses, or {own}; got {getattr(self, name)!r}."
                )

    def _length(self) -> int:
        return self.steps

    def _supports(self, norm: Norm) -> bool:
        """Refuse the papers' rules under L0 or a patch, where their steps make no sense."""
        is_built_in = isinstance(self.update, Rule | Momentum)
        return not (norm.is_count and is_built_in) or isinstance(self.update, ScaleFreeRGD)

    def _begin(self, task: Task) -> AttackState:
        if isinstance(self.start, Zero) and isinstance(task.goal, CriterionGoal):
            # Where the labels are the clean outputs, the gradient is zero at the clean input.
            point = task.region.center.lerp(Corner()._point(task.region, task.streams), _NUDGE)
            point = task.region.project(point)
        elif isinstance(self.start, Start):
            point = self.start._point(task.region, task.streams)
        else:
            point = own_parts.start_from(self.start, task)
        point = task.start_or(point)
        return point, own_parts.checked_state(self.update.init(point.clone()), len(point))

    def _step(
        self, task: Task, state: AttackState, step: Tensor, probe: Probe
    ) -> Asking[AttackState]:
        reading = yield from self._read(task, state[0], step, probe)
        return self._move(task, state, reading.gradient, step)

    def _read(self, task: Task, point: Tensor, step: Tensor, probe: Probe) -> Asking[Reading]:
        return probe.gradient(point, self._objective(task))

    def _move(self, task: Task, state: AttackState, gradient: Tensor, step: Tensor) -> AttackState:
        assert self.schedule is not None
        point, memory = state
        factor = self.schedule(step[:, None].to(point.dtype) / self.steps)
        if task.factors is not None:
            factor = factor * send(task.factors[:, :1], point.device)
        now = Step(point, step[:, None], factor, task.region)
        if isinstance(self.update, Rule | Momentum):  # these project, and write into nothing
            return self.update.update(gradient, memory, now)
        return own_parts.update_with(self.update, gradient, memory, now)

    def _objective(self, task: Task) -> Objective:
        return own_parts.objective_of(self.loss, task, strict=self.keep == "loss")

    def _unread(self, state: AttackState) -> Tensor:
        return state[0]

    def _needs_clean_logits(self) -> bool:
        return "clean_logits" in own_parts.asks_for(self.loss)

    def _by_loss_alone(self) -> "Attack | None":
        keep = "last" if self.keep == "best" else self.keep
        by_loss = replace(self, keep=keep, rivals=0, stop_early=False)
        return by_loss if own_parts.is_users(self.loss) else None

    def _rival_count(self) -> int:
        return self.rivals

    def _keep(self) -> Keep:
        return self.keep

    def _stops_early(self) -> bool:
        return self.stop_early
