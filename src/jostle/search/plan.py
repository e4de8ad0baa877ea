"""A plan is a value that says which attacks a search may use, and in which order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jostle.engine import Method
from jostle.search.settings import Settings


class Factors(NamedTuple):
    """In the order of `Jobs.factors`."""

    step: float = 1.0
    softness: float = 1.0
    noise: float = 1.0
    enlargement: float = 1.0


@dataclass(frozen=True)
class SearchAttack:
    """An attack as the search runs it.

    Attributes:
        cost: The most passes that one job takes alone. One without gradients takes up to twice as
            many where it joins the calls of one with gradients.
        rivals: At how many of a sample's rivals it is aimed in turn. 0 is untargeted. Where the
            ranking has picked a rival, it is aimed at that one.
        restarts: For each run, the factors on the method's settings.
        warm: It starts from the sample's best point so far.
        published: It pursues a target class in its own way, and not as a misclassification.
        gives_up: A job ends early if it is too slow to close its margin.
        second_opinion: It takes the gradients that came second in their trial.
    """

    name: str
    method: Method[Any]
    cost: int
    rivals: int = 0
    restarts: tuple[Factors, ...] = (Factors(),)
    warm: bool = False
    published: bool = False
    gives_up: bool = False
    second_opinion: bool = False


@dataclass(frozen=True)
class Stage:
    """Attacks that run side by side. The name is unique in its plan.

    Attributes:
        rivals: In a ladder, how many of a sample's nearest rivals may get it, each on its own
            score. With 0, the sample gets it as a whole.
        short: It only sorts out what is far from breaking. Its points are not worth storing, and
            half precision is good enough.
        trial: In a ladder, so many of the nearest targets get it whatever their scores.
    """

    name: str
    attacks: tuple[SearchAttack, ...]
    rivals: int = 0
    short: bool = False
    trial: int = 0

    @property
    def steps(self) -> int:
        """The model calls of one round, if all its jobs fit in a batch."""
        return max(one.method._length() for one in self.attacks) + 1

    def cost(self, rivals: int = 1) -> int:
        """The most passes for one sample with so many rivals."""
        return sum(
            one.cost * len(one.restarts) * max(1, min(one.rivals, rivals)) for one in self.attacks
        )


@dataclass(frozen=True)
class Ladder:
    """Ever dearer stages, which a target climbs for as long as they may still break it.

    Attributes:
        presumed_gain: That of the first stage, until it has been measured.
        carry: The share of a stage's gain that is presumed of the next one.
        alarming_gain: If most of the first stage's trial gain more, the scores say nothing, and all
            targets climb.
        needs_gradients: It is no use to a sample on which every gradient was zero.
    """

    stages: tuple[Stage, ...]
    presumed_gain: float
    carry: float
    alarming_gain: float = math.inf
    needs_gradients: bool = True


@dataclass(frozen=True)
class AuditPlan:
    """A check that always runs: on the `nearest` survivors, and on `size` others at random."""

    stage: Stage
    size: int
    nearest: int = 0


@dataclass(frozen=True)
class Plan:
    """What a search may do.

    Attributes:
        opening: Stages for every sample, which give its margins their scale.
        ladders: Their jobs go where the ranking expects a break.
        checks: Ever stronger stages for random survivors, until one agrees with the ranking.
        required_checks: So many of them run in any case.
        closing: Stages for every survivor of all that.
    """

    opening: tuple[Stage, ...] = ()
    ladders: tuple[Ladder, ...] = ()
    checks: tuple[Stage, ...] = ()
    required_checks: int = 1
    closing: tuple[Stage, ...] = ()
    audit: AuditPlan | None = None
    settings: Settings = field(default_factory=Settings)

    def with_attacks(self, change: Callable[[SearchAttack], SearchAttack | None]) -> "Plan":
        """The plan with each attack changed, or left out for None. Empty stages go too."""

        def changed(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
            new = (replace(s, attacks=tuple(filter(None, map(change, s.attacks)))) for s in stages)
            return tuple(stage for stage in new if stage.attacks)

        return replace(
            self,
            opening=changed(self.opening),
            ladders=tuple(replace(one, stages=changed(one.stages)) for one in self.ladders),
            checks=changed(self.checks),
            closing=changed(self.closing),
            audit=self.audit and replace(self.audit, stage=changed((self.audit.stage,))[0]),
        )

    def with_settings(self, **numbers: Any) -> "Plan":
        return replace(self, settings=replace(self.settings, **numbers))
