"""The stage that chooses a backward pass: smoothed if the model allows, and past its obstacles."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook

from jostle.evaluation import notices, repertoire
from jostle.evaluation.ledger import spread
from jostle.evaluation.search import Search
from jostle.models.extras import passing
from jostle.models.gradients import Gradients, Skipping, Smoothed, Softness, trial_read
from jostle.models.gradients.bpda import Entries
from jostle.models.memory import Attempt
from jostle.models.smoothing import measure_shifts
from jostle.parts.losses import RivalMargin
from jostle.streams import Streams

_TRIAL = replace(repertoire.untargeted("trial of gradients", 5, softness=0.5), coarse=False)
_MEASURED, _TRIED = 8, 16  # samples
_CLEARLY_BETTER = 1.05
_MOST_ENTRIES = 8
_SAME_SIGNS = 0.98

_Found = TypeVar("_Found")


def choose(search: Search) -> None:
    survivors, setup = search.ledger.survivors(), search.gradients
    if not len(survivors):
        return
    measured = spread(survivors, _MEASURED)
    ways = search.dispatcher.fit(lambda size: list(_ways(search, measured, size)), len(measured))
    plain, beats_own = setup.plain, False
    setup.backward = ways[0]
    if len(ways) > 1:
        tried = spread(survivors, _TRIED)
        falls = [_fall(search, way, tried) for way in ways]
        setup.backward = ways[falls.index(max(falls))]
        beats_own = max(falls) > _CLEARLY_BETTER * max(falls[0], _fall(search, plain, tried))
    fault: str = plain.classifier.traits.gradient
    if fault in ("own", "reentrant"):
        fault = "misleading" if beats_own else ""
    if fault and setup.backward != plain:
        search.warn(notices.cured_gradients(fault, setup.backward.name))


def _ways(search: Search, samples: Tensor, batch_size: int) -> Iterator[Gradients]:
    """The usual one first. Most models have no other."""
    plain = search.gradients.plain
    yield from _smoothings(search, plain, samples, batch_size) or [plain]
    for skipping in _skips_that_differ(plain, search.runner.inputs(samples[:1])):
        yield (_smoothings(search, skipping, samples, batch_size) or [skipping])[0]


def _smoothings(
    search: Search, way: Gradients, samples: Tensor, batch_size: int
) -> list[Gradients]:
    """There are none for a linear model, or one that smoothing cannot follow."""
    least = way.classifier.traits.least_rows
    # Half batches, because each holds the activations of two passes.
    batches = [_one_step(search, way, rows) for rows in samples.split(max(least, batch_size // 2))]
    radius = float(torch.cat([radii for _, _, radii in batches]).mean())
    pairs = [(way.classifier.padded(x), way.classifier.padded(moved)) for x, moved, _ in batches]
    found: list[Gradients] = []
    with Attempt():
        if (shifts := measure_shifts(way.output, pairs, radius)) is None:
            return []
        for through_detach in {False, shifts.cuts_gradients}:
            one = Smoothed(way, shifts, through_detach)
            if _unless_it_fails(partial(_reaches_input, one, pairs[0][0][:least])):
                found.append(one)
    if not found and way == search.gradients.plain and way.classifier.traits.gradient == "own":
        search.warn(notices.no_smoothing())
    return found


def _one_step(search: Search, way: Gradients, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs before and after one step of attack, which is random where there is no gradient."""
    x, about = search.runner.fetch(samples)
    region = search.threat.around(x, samples)
    with passing(about.extras):
        (reading,) = way.read(
            region.center.view(x.shape),
            [lambda logits: RivalMargin()(about.seen(logits), about.labels)],
        )
    gradient = reading.gradient.flatten(1).nan_to_num(0, 0, 0)
    chance = Streams.of(0, samples.to(x.device), "calibration").signs(region.width)
    gradient = gradient.where(gradient.any(1, keepdim=True), chance)
    moved = region.along(gradient)
    return region.center.view(x.shape), moved.view(x.shape), region.radius.mean(1)


def _reaches_input(way: Smoothed, x: Tensor) -> bool:
    ones = torch.ones(len(x), device=x.device)
    return trial_read(way, x, Softness(ones, ones * way.shifts.radius)).reached_input


def _fall(search: Search, backward: Gradients, samples: Tensor) -> float:
    stack = replace(search.gradients, backward=backward).stack()
    outcomes = search.try_out(_TRIAL, samples, replace(search.runner, gradients=stack), None)
    return search.ledger.fall(samples, outcomes.margin)


def _skips_that_differ(own: Gradients, x: Tensor) -> Iterator[Gradients]:
    """Leaving out a plain normalisation changes no sign, so on most models there are none."""

    def signs_of(way: Gradients) -> Tensor:
        reading = _unless_it_fails(partial(trial_read, way, x))
        return torch.zeros_like(x) if reading is None else reading.gradient.nan_to_num(0).sign()

    entries = Entries(own.classifier.padded(x))
    with register_module_forward_pre_hook(entries.before):
        known = [signs_of(own)]
    for entry in range(min(len(entries.seen), _MOST_ENTRIES)):
        signs = signs_of(Skipping(own, entry))
        if signs.any() and all((signs == other).float().mean() < _SAME_SIGNS for other in known):
            known.append(signs)
            yield Skipping(own, entry)


def _unless_it_fails(work: Callable[[], _Found]) -> _Found | None:
    with Attempt():  # a model may do anything that a way of taking gradients cannot follow
        return work()
    return None
