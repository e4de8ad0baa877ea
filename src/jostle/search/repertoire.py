"""The attacks that plans are made of."""

from dataclasses import replace
from itertools import cycle, islice

from jostle.attacks import APGD, FAB, Attack, Square
from jostle.attacks.annealed import Annealed
from jostle.attacks.linear_fit import LinearFit
from jostle.attacks.local_search import LocalSearch
from jostle.attacks.random_points import Corners, RandomPoints
from jostle.parts import DLR, TMIFPE, Corner, CrossEntropy, ScaleFreeRGD
from jostle.parts.losses import Loss, RivalMargin
from jostle.search.plan import Factors, SearchAttack
from jostle.threat import L1, Norm

# What suits a model cannot be told beforehand, so the restarts take turns.
_TURNS = (
    Factors(step=1.0, softness=0.6, noise=0.0, enlargement=1.0),
    Factors(step=0.25, softness=0.0, noise=0.0, enlargement=0.0),
    Factors(step=1.0, softness=2.0, noise=1.0, enlargement=0.0),
    Factors(step=1.0, softness=0.0, noise=1.0, enlargement=0.0),
    Factors(step=0.5, softness=0.3, noise=0.0, enlargement=2.0),
    Factors(step=1.0, softness=0.6, noise=1.0, enlargement=0.0),
    Factors(step=1.0, softness=4.0, noise=1.0, enlargement=0.0),
)

TEN_STEPS = SearchAttack("10-step RGD on T-MIFPE", Attack(), 21)
"""`jostle.Attack()` as it comes."""


def descent(
    steps: int, softness: float = 0.5, step: float = 6.0, loss: Loss | None = None
) -> SearchAttack:
    """From the clean input, by default on the margin to one rival."""
    method = Annealed(
        loss=loss or RivalMargin(), update=ScaleFreeRGD(step), steps=steps, softness=softness
    )
    return SearchAttack(f"{steps}-step descent", method, 2 * steps + 1)


def restarts(
    steps: int, count: int = 1, rivals: int = 0, first: int = 0, loss: Loss | None = None
) -> SearchAttack:
    """From random corners, in turns from the `first` on."""
    method = Annealed(
        loss=loss or RivalMargin(),
        update=ScaleFreeRGD(4.0),
        start=Corner(),
        steps=steps,
        softness=1.0,
        noise=1.0,
        enlargement=1.0,
    )
    factors = tuple(islice(cycle(_TURNS), first, first + count))
    aim = f" against {rivals} rivals" if rivals > 1 else ""
    name = f"{count} restarts of {steps} steps" if count > 1 else f"{steps}-step restart"
    return SearchAttack(name + aim, method, 2 * steps + 1, rivals, factors)


def polishing(steps: int) -> SearchAttack:
    return replace(descent(steps, 0.0, step=1.0), name="polishing", warm=True)


def random_search(queries: int) -> SearchAttack:
    """Square with small windows, since large ones would undo the point that it starts from."""
    method = Square(queries=queries, p_init=0.05, rescale=True)
    return SearchAttack(f"{queries} queries of Square", method, queries + 1, warm=True)


def random_points(runs: int, points: int) -> SearchAttack:
    name = f"{runs * points:,} random points"
    return SearchAttack(name, RandomPoints(points), points, restarts=(Factors(),) * runs)


def corners(runs: int, points: int) -> SearchAttack:
    name = f"{runs * points:,} corners"
    return SearchAttack(name, Corners(points), points, restarts=(Factors(),) * runs)


def square(queries: int) -> SearchAttack:
    """From a random start. At its published length, it is the published attack."""
    method = Square(queries=queries, rescale=queries < Square.queries)
    return SearchAttack(f"Square with {queries:,} queries", method, queries + 1)


def local_search(queries: int, runs: int = 1, warm: bool = False) -> SearchAttack:
    name = f"{runs} local searches of {queries} queries"
    name = f"{queries} queries from the best point" if warm else name
    return SearchAttack(name, LocalSearch(queries), queries, 0, (Factors(),) * runs, warm)


def linear_fit(features: int, rivals: int) -> SearchAttack:
    method = LinearFit(features, rivals)
    return SearchAttack("a linear fit", method, method._length())


def autoattack(norm: Norm, apgd_steps: int = APGD.steps) -> tuple[SearchAttack, ...]:
    """APGD-CE, APGD-T, FAB-T and Square, as in the standard version."""
    is_l1 = norm is L1
    cost = 2 * (apgd_steps + 3)  # with large radii, each of three phases reads one point more
    runs = (Factors(),) * (5 if is_l1 else 1)
    apgd = APGD(steps=apgd_steps, large_radii=is_l1)
    attacks = (
        SearchAttack("APGD-CE", replace(apgd, loss=CrossEntropy()), cost, 0, runs),
        SearchAttack("APGD-T", replace(apgd, loss=DLR()), cost, 5 if is_l1 else 9),
        SearchAttack("FAB-T", FAB(), 3 * 100 + 1, rivals=9),
        SearchAttack("Square", Square(), 5001),
    )
    return tuple(replace(attack, published=True) for attack in attacks)


SWEEP = replace(descent(1, 0.8, loss=TMIFPE()), name="sweep")
