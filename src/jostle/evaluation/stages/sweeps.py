"""The first look at every sample: one step, and more where one step says too little."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.engine import Runner
from jostle.evaluation import repertoire
from jostle.evaluation.ledger import spread
from jostle.evaluation.search import Search
from jostle.evaluation.stages.speed import try_shortcuts
from jostle.models.gradients import Shifts
from jostle.models.gradients.smoothing import ReluInputs, shifts_from, squared_moves
from jostle.parts.losses import RivalMargin
from jostle.streams import Streams
from jostle.threat import L2

FIRST = repertoire.descent("sweep", 1, softness=0.8)
SECOND = repertoire.descent("second sweep", 3, softness=0.6)

_MEASURED = 8
_TRIAL_SAMPLES = 16
_GAIN_TO_SWEEP_ALL = 1.1
_SOFTER = 2.0
_GAIN_TO_SOFTEN = 1.05
_STALLED = 0.5  # of the median drop
_NEAR = 0.3  # a score


def first(search: Search) -> None:
    samples, setup = search.ledger.survivors(), search.gradients
    if not len(samples):
        return
    measured, setup.shifts = spread(samples, _MEASURED), None
    if setup.missing:
        search.ledger.flat[samples] = True
    else:
        measure = partial(measure_shifts, search.runner, measured)
        setup.shifts = search.dispatcher.fit(measure, len(measured))
    try_shortcuts(search, measured)
    if not setup.missing:
        search.ledger.flat[samples] = search.attack(FIRST, search.jobs(samples)).flat


def second(search: Search) -> None:
    """A trial on a few survivors shows whether the model is too rough to be ranked by one step."""
    ledger = search.ledger
    tried = spread(ledger.survivors(), _TRIAL_SAMPLES)
    if not len(tried) or search.gradients.missing:
        return
    one_step = ledger.fall(tried, ledger.margin[tried])
    three_steps = _fall_in_second_sweep(search, tried)
    if three_steps > _GAIN_TO_SWEEP_ALL * one_step:
        _soften_if_better(search, tried, three_steps)
        due = ledger.open.clone()
    else:
        due = ledger.stalled(_STALLED)
        if search.traits.classes - 1 > ledger.rivals.shape[1]:  # no later stage aims at the rest
            due |= ledger.near_any_class(_NEAR)
    due[tried] = False
    if due.any():
        search.attack(SECOND, search.jobs(due.nonzero()[:, 0]))


def measure_shifts(runner: Runner, samples: Tensor, batch_size: int) -> Shifts | None:
    """How far one step of attack moves the model's ReLUs, which sets how soft they are made."""
    least, moves, radii = runner.gradients.classifier.traits.least_rows, [], []
    # Half batches, because each holds the activations of two passes.
    for batch in samples.split(max(least, batch_size // 2)):
        batch = batch[torch.arange(max(least, len(batch))) % len(batch)]
        (x, labels), clean, attacked = runner.fetch(batch), *(ReluInputs(len(batch)) for _ in "ab")
        region, way = runner.threat.around(x, batch), getattr(runner.gradients, "inner", None)
        way = way if runner.gradients.classifier.traits.random and way else runner.gradients
        with clean:
            loss = partial(RivalMargin(), labels=labels)
            (reading,) = way.read(region.center.view(x.shape), [loss])
        if clean.seen:
            gradient = reading.gradient.flatten(1).nan_to_num(0, 0, 0)
            chance = Streams.of(0, batch.to(x.device), "calibration").signs(region.width)
            gradient = gradient.where(gradient.any(1, keepdim=True), chance)
            step = gradient.sign() if region.norm.is_box else L2.unit(gradient)
            with attacked, torch.enable_grad():
                way.trace(region.project(region.center + region.radius * step).view(x.shape), None)
        moves.append(squared_moves(clean, attacked))
        radii.append(region.radius.mean(1))
    return shifts_from(moves, sum(map(len, radii)), float(torch.cat(radii).mean()))


def _soften_if_better(search: Search, samples: Tensor, to_beat: float) -> None:
    """Where gradients are flat, one step moves the ReLUs far less than an attack can."""
    if (shifts := search.gradients.shifts) is not None:
        search.gradients.shifts = replace(shifts, softening=_SOFTER)
        if _fall_in_second_sweep(search, samples) <= _GAIN_TO_SOFTEN * to_beat:
            search.gradients.shifts = shifts


def _fall_in_second_sweep(search: Search, samples: Tensor) -> float:
    return search.ledger.fall(samples, search.attack(SECOND, search.jobs(samples)).margin)
