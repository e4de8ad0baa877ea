"""The attacks that the stages choose from."""

from dataclasses import dataclass
from typing import Any

from jostle.attacks import APGD, FAB, Square
from jostle.attacks.annealed import Annealed
from jostle.engine import Method
from jostle.parts import DLR, TMIFPE, Corner, CrossEntropy, ScaleFreeRGD
from jostle.parts.losses import RivalMargin
from jostle.threat import L1, Norm

_LONG_STEPS = ScaleFreeRGD(step=6.0)
_MOST_COARSE_STEPS = 5


@dataclass(frozen=True)
class NamedAttack:
    """An attack, the name that results give it, and the most passes that one job of it takes."""

    name: str
    method: Method[Any]
    cost: int
    coarse: bool = False
    """It only sorts out what is far from breaking, so half precision is good enough."""
    repeat: int = 0
    """Tells another run of the same attack, from other random starts, from the first."""
    kind: str | None = None
    """The name that its jobs are stored under, if that does not follow from the above."""


def descent(name: str, steps: int, softness: float) -> NamedAttack:
    """Untargeted, from the clean input."""
    return _annealed(
        name, Annealed(loss=TMIFPE(), update=_LONG_STEPS, steps=steps, softness=(softness,))
    )


def targeted(steps: int, softness: float) -> NamedAttack:
    """Against one rival, from the clean input."""
    attack = Annealed(loss=RivalMargin(), update=_LONG_STEPS, steps=steps, softness=(softness,))
    return _annealed(f"{steps}-step targeted", attack)


def sparse(steps: int) -> NamedAttack:
    """Under L1 the best point is nearly a vertex, which only very long steps reach."""
    attack = Annealed(loss=RivalMargin(), update=ScaleFreeRGD(step=64.0), steps=steps)
    return _annealed(f"{steps}-step sparse", attack)


def restart(steps: int, *softness: float) -> NamedAttack:
    """Against one rival if it is given one, from a random corner. A variant per softness."""
    attack = Annealed(loss=RivalMargin(), start=Corner(), steps=steps, softness=softness, noise=1.0)
    return _annealed(f"{steps}-step restart", attack)


def square(name: str, queries: int) -> NamedAttack:
    """Square, with its schedule of window sizes fitted to the number of queries."""
    return NamedAttack(name, Square(queries=queries, rescale=True), queries + 1)


def ensemble(norm: Norm) -> list[tuple[NamedAttack, int]]:
    """Long restarts, then all of standard AutoAttack. With each attack, its number of rivals."""
    is_l1 = norm is L1
    length = 2 * 103  # with large radii, each of three phases reads one point more
    apgd_ce = NamedAttack("APGD-CE", APGD(loss=CrossEntropy(), large_radii=is_l1), length)
    attacks = [
        (restart(100, 0.5), 3),
        *[(apgd_ce, 0)] * (5 if is_l1 else 1),
        (NamedAttack("APGD-T", APGD(loss=DLR(), large_radii=is_l1), length), 5 if is_l1 else 9),
        (NamedAttack("FAB-T", FAB(), 3 * 100 + 1), 9),
        (NamedAttack("Square", Square(), 5001), 0),
    ]
    return [(attack, rivals) for attack, rivals in attacks if attack.method._supports(norm)]


def _annealed(name: str, attack: Annealed) -> NamedAttack:
    return NamedAttack(
        name, attack, 2 * attack.steps + 1, coarse=attack.steps <= _MOST_COARSE_STEPS
    )
