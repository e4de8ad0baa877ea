"""The first look at every sample: one step, and more where one step says too little."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from jostle.results.store import Table
from jostle.search import calibration, moves
from jostle.search.ledger import spread
from jostle.search.speed import try_shortcuts
from jostle.search.state import Search

FIRST = moves.descent("sweep", 1, softness=0.8)
SECOND = moves.descent("second sweep", 3, softness=0.6)

_TRIAL_SAMPLES = 16
_GAIN_TO_SWEEP_ALL = 1.1
_SOFTER = 2.0
_GAIN_TO_SOFTEN = 1.05
_STALLED = 0.5  # of the median drop
_NEAR = 0.3  # a score


def sweep(search: Search) -> Table:
    samples, dispatcher = search.ledger.survivors(), search.course.dispatcher
    measured = spread(samples, calibration.SAMPLES)
    swings = dispatcher.fit(
        partial(calibration.measure_swings, search.bench, measured), len(measured)
    )
    search.bench = replace(search.bench, swings=swings)
    dispatcher.fit(partial(try_shortcuts, search.bench, measured), dispatcher.batch_size)
    return search.attack(FIRST, samples)


def sweep_again(search: Search) -> None:
    """A trial on a few survivors shows whether the model is too rough to be ranked by one step."""
    ledger = search.ledger
    tried = spread(ledger.survivors(), _TRIAL_SAMPLES)
    if not len(tried):
        return
    first = ledger.fall(tried, ledger.margin[tried])
    second = _fall_in_second_sweep(search, tried)
    if second > _GAIN_TO_SWEEP_ALL * first:
        _soften_if_better(search, tried, second)
        due = ledger.open.clone()
    else:
        due = ledger.stalled(_STALLED)
        if search.bench.classifier.classes - 1 > ledger.rivals.shape[1]:  # no rung aims at the rest
            due |= ledger.near_any_class(_NEAR)
    due[tried] = False
    if due.any():
        search.attack(SECOND, due.nonzero()[:, 0])


def _soften_if_better(search: Search, samples: Tensor, to_beat: float) -> None:
    """Where gradients are flat, one step moves the ReLUs far less than an attack can."""
    bench = search.bench
    if bench.swings is not None:
        search.bench = replace(bench, swings=replace(bench.swings, softening=_SOFTER))
        if _fall_in_second_sweep(search, samples) <= _GAIN_TO_SOFTEN * to_beat:
            search.bench = bench


def _fall_in_second_sweep(search: Search, samples: Tensor) -> float:
    return search.ledger.fall(samples, search.attack(SECOND, samples)["margin"])
