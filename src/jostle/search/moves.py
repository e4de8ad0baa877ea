"""The attacks that the policies choose from."""

from dataclasses import dataclass
from typing import Any

from jostle.attacks import APGD, FAB, Square
from jostle.attacks.annealed import Annealed
from jostle.engine import Method
from jostle.parts import DLR, TMIFPE, Corner, CrossEntropy, ScaleFreeRGD
from jostle.parts.losses import RivalMargin
from jostle.threat import Norm

_LONG_STEPS = ScaleFreeRGD(step=6.0)
_MOST_COARSE_STEPS = 5


@dataclass(frozen=True)
class Move:
    """An attack, the name that results give it, and the most passes that one job of it takes."""

    name: str
    method: Method[Any]
    cost: int
    coarse: bool = False
    """It only sorts out what is far from breaking, so half precision is good enough."""


def descent(name: str, steps: int, softness: float) -> Move:
    """Untargeted, from the clean input."""
    return _annealed(
        name, Annealed(loss=TMIFPE(), update=_LONG_STEPS, steps=steps, softness=(softness,))
    )


def rung(steps: int, softness: float) -> Move:
    """Against one rival, from the clean input."""
    attack = Annealed(loss=RivalMargin(), update=_LONG_STEPS, steps=steps, softness=(softness,))
    return _annealed(f"{steps}-step rung", attack)


def sparse_rung(steps: int) -> Move:
    """Under L1 the best point is nearly a vertex, which only very long steps reach."""
    attack = Annealed(loss=RivalMargin(), update=ScaleFreeRGD(step=64.0), steps=steps)
    return _annealed(f"{steps}-step sparse rung", attack)


def restart(steps: int, *softness: float) -> Move:
    """Against one rival if it is given one, from a random corner. A variant per softness."""
    attack = Annealed(loss=RivalMargin(), start=Corner(), steps=steps, softness=softness, noise=1.0)
    return _annealed(f"{steps}-step restart", attack)


def square(name: str, queries: int) -> Move:
    """Square, with its schedule of window sizes fitted to the number of queries."""
    return Move(name, Square(queries=queries, rescale=True), queries + 1)


def ensemble(norm: Norm) -> list[tuple[Move, int]]:
    """Long restarts, then all of standard AutoAttack. With each move, its number of rivals."""
    sparse = norm is Norm.L1
    length = 2 * 103  # with large radii, each of three phases reads one point more
    apgd_ce = Move("APGD-CE", APGD(loss=CrossEntropy(), large_radii=sparse), length)
    return [
        (restart(100, 0.5), 3),
        *[(apgd_ce, 0)] * (5 if sparse else 1),
        (Move("APGD-T", APGD(loss=DLR(), large_radii=sparse), length), 5 if sparse else 9),
        (Move("FAB-T", FAB(), 3 * 100 + 1), 9),
        (Move("Square", Square(), 5001), 0),
    ]


def _annealed(name: str, attack: Annealed) -> Move:
    return Move(name, attack, 2 * attack.steps + 1, coarse=attack.steps <= _MOST_COARSE_STEPS)
