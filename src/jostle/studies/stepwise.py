"""Look inside a real attack: cut it short, or watch each of its steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from jostle.attacks.base import CallableAttack
from jostle.engine import Asking, Probe, Task
from jostle.engine.jobs import Keep
from jostle.engine.queries import answer_together


@dataclass(frozen=True)
class _Wrapper(CallableAttack[Any]):
    attack: CallableAttack[Any]

    def _length(self) -> int:
        return self.attack._length()

    def _begin(self, task: Task) -> Any:
        return self.attack._begin(task)

    def _step(self, task: Task, state: Any, step: Tensor, probe: Probe) -> Asking[Any]:
        return self.attack._step(task, state, step, probe)

    def _unread(self, state: Any) -> Tensor | None:
        return self.attack._unread(state)

    def _keep(self) -> Keep:
        return self.attack._keep()


@dataclass(frozen=True)
class FirstSteps(_Wrapper):
    """The first steps of a longer run. A short run would follow another schedule."""

    steps: int
    """0 stays at the start."""

    def _length(self) -> int:
        return self.steps

    def _step(self, task: Task, state: Any, step: Tensor, probe: Probe) -> Asking[Any]:
        return (yield from super()._step(task, state, step, probe)) if self.steps else state


@dataclass(frozen=True)
class Transition:
    """One step of one batch, in flat rows. `step` counts from 0."""

    step: int
    before: Tensor
    after: Tensor
    task: Task
    probe: Probe

    def logits_after(self) -> Tensor:
        return answer_together([self.probe.logits(self.after)])[0]


@dataclass(frozen=True)
class Watched(_Wrapper):
    """Calls `watch` after each step. No job ends early, so the batches come in order."""

    watch: Callable[[Transition], None]

    def _step(self, task: Task, state: Any, step: Tensor, probe: Probe) -> Asking[Any]:
        following = yield from super()._step(task, state, step, probe)
        before, after = self._unread(state), self._unread(following)
        assert before is not None
        assert after is not None
        self.watch(Transition(int(step[0]), before, after, task, probe))
        return following
