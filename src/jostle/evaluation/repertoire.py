"""The attacks that the search chooses from, in the order in which it considers them."""

from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

from jostle.attacks import APGD, FAB, Square
from jostle.attacks.annealed import Annealed
from jostle.engine import Method
from jostle.parts import DLR, TMIFPE, Corner, CrossEntropy, ScaleFreeRGD
from jostle.parts.losses import RivalMargin
from jostle.threat import L1, Norm

_LONG_STEPS = ScaleFreeRGD(step=6.0)
_MOST_COARSE_STEPS = 5
# Which softness and step suit a model cannot be told beforehand, so the restarts take turns.
_STYLES = ((0.6, 1.0), (0.0, 1.0), (2.0, 1.0), (0.3, 0.25), (1.0, 1.0), (4.0, 1.0), (0.5, 0.5))
_RESTARTS = 35
LONG_SEARCH = 1000  # passes


@dataclass(frozen=True)
class NamedAttack:
    """An attack as the search runs it.

    Attributes:
        cost: The most passes that one job takes.
        rivals: Against how many classes it is aimed, in a job each. 0 is untargeted.
        coarse: It only sorts out what is far from breaking, so half precision is good enough.
        warm: It starts from the sample's best point so far.
        standard: It is part of AutoAttack.
        repeat: Tells another run of the same attack, from other random starts, from the first.
        style: Factors on the method's softness and step.
        kind: The name that its jobs are stored under, if that does not follow from the above.
    """

    name: str
    method: Method[Any]
    cost: int
    rivals: int = 0
    coarse: bool = False
    warm: bool = False
    standard: bool = False
    repeat: int = 0
    style: tuple[float, float] | None = None
    kind: str | None = None

    @property
    def family(self) -> "NamedAttack":
        """Attacks that differ only in their style and their starts can share a batch."""
        return replace(self, repeat=0, style=None) if self.style else self


def untargeted(name: str, steps: int, softness: float) -> NamedAttack:
    attack = Annealed(loss=TMIFPE(), update=_LONG_STEPS, steps=steps, softness=softness)
    return _annealed(name, attack, rivals=0)


def targeted(steps: int, softness: float, step: float = _LONG_STEPS.step) -> NamedAttack:
    attack = Annealed(loss=RivalMargin(), update=ScaleFreeRGD(step), steps=steps, softness=softness)
    return _annealed(f"{steps}-step descent", attack)


def restart(steps: int, softness: float = 1.0) -> NamedAttack:
    attack = Annealed(
        loss=RivalMargin(),
        update=ScaleFreeRGD(4.0),
        start=Corner(),
        steps=steps,
        softness=softness,
        noise=1.0,
    )
    return _annealed(f"{steps}-step restart", attack)


def descents(norm: Norm, has_untracked_classes: bool) -> tuple[list[NamedAttack], ...]:
    """The short and the long ones, from the clean input."""
    short, long = [targeted(1, 0.8), targeted(5, 0.5)], [targeted(16, 0.5)]
    if has_untracked_classes:
        short.insert(1, untargeted("3-step untargeted descent", 3, 0.6))
    if norm is L1:  # the best point is nearly a vertex, which long steps jump over
        long.append(replace(targeted(32, 0.5, step=0.25), name="short-step descent"))
    return short, long


def restarts(norm: Norm) -> list[NamedAttack]:
    """From random points. AutoAttack's gradient attacks are among them, as they fail elsewhere."""
    own = [
        replace(restart(32 if number < 3 else 64), repeat=number, style=style)
        for number, style in enumerate(islice(cycle(_STYLES), _RESTARTS))
    ]
    *apgd_ce, apgd_t, fab, _ = autoattack(norm)
    # APGD's sparse form suits L1 better than any other attack, but it stops short of the optimum.
    first = [apgd_t, _POLISH, *own[:4]] if norm is L1 else [*own[:4], apgd_t]
    return [*first, *own[4:7], *apgd_ce, fab, *own[7:]]


def gradient_free(norm: Norm) -> list[NamedAttack]:
    """Square from the best point so far, and then as AutoAttack runs it."""
    short, long = (_warm_square("gradient-free search", queries) for queries in (200, 2000))
    return [short, long, replace(long, repeat=1), autoattack(norm)[-1]]


def autoattack(norm: Norm) -> list[NamedAttack]:
    """The standard version."""
    is_l1 = norm is L1
    length = 2 * 103  # with large radii, each of three phases reads one point more
    apgd_ce = NamedAttack("APGD-CE", APGD(loss=CrossEntropy(), large_radii=is_l1), length)
    attacks = [
        *(replace(apgd_ce, repeat=number) for number in range(5 if is_l1 else 1)),
        NamedAttack("APGD-T", APGD(loss=DLR(), large_radii=is_l1), length, 5 if is_l1 else 9),
        NamedAttack("FAB-T", FAB(), 3 * 100 + 1, rivals=9),
        NamedAttack("Square", Square(), 5001),
    ]
    return [replace(attack, standard=True) for attack in attacks]


def autoattack_cost(norm: Norm, classes: int) -> int:
    """For a sample that survives."""
    return sum(one.cost * max(1, min(one.rivals, classes - 1)) for one in autoattack(norm))


def _warm_square(name: str, queries: int) -> NamedAttack:
    """Its windows are small, since large ones would undo the point that it starts from."""
    return NamedAttack(
        name, Square(queries=queries, p_init=0.05, rescale=True), queries + 1, warm=True
    )


def _annealed(name: str, attack: Annealed, rivals: int = 20) -> NamedAttack:
    coarse = attack.steps <= _MOST_COARSE_STEPS
    return NamedAttack(name, attack, 2 * attack.steps + 1, rivals, coarse)


SWEEP = untargeted("sweep", 1, softness=0.8)
_POLISH = replace(targeted(32, 0.0, step=1.0), name="polishing", rivals=0, warm=True)
PROBE = _warm_square("gradient-free probe", 24)
