"""Choose a backward pass: smoothed if the model allows, and past its obstacles."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook

from jostle.evaluation.executor import Executor
from jostle.models.context import seed_model_noise
from jostle.models.extras import passing
from jostle.models.gradients import (
    Backprop,
    Gradients,
    Guided,
    Skipping,
    Smoothed,
    Softness,
    trial_read,
)
from jostle.models.gradients.bpda import Entries
from jostle.models.inner import find_inner_network
from jostle.models.memory import Attempt
from jostle.models.opening import open_model
from jostle.models.smoothing import measure_shifts
from jostle.parts import TMIFPE, Corner
from jostle.parts.losses import RivalMargin
from jostle.rows import spread
from jostle.search import repertoire
from jostle.search.evidence import Evidence
from jostle.streams import Streams

_STAGE, _TRIAL = "trial of gradients", repertoire.descent(5, loss=TMIFPE())
_MEASURED, _TRIED = 8, 16  # samples
_CLEARLY_BETTER = 1.05
_MOST_ENTRIES = 8
_SAME_SIGNS = 0.98
# For each softness, the distance between two unit gradients below which smoothing gains nothing.
# It falls with the square of the softness where units are smooth, and far more slowly at a kink.
_NO_GAIN = {1.0: 0.25, 0.25: 0.02}
_SAME_DIRECTION = 0.02


def choose(executor: Executor, evidence: Evidence, samples: Tensor, stack: ExitStack) -> None:
    setup, fit = executor.gradients, executor.dispatcher.driver.fit
    plain, measured, tried = setup.plain, spread(samples, _MEASURED), spread(samples, _TRIED)
    seed_model_noise(setup.model.device, executor.seed)  # so that all ranks and calls choose alike
    ways = fit(lambda size: list(_ways(executor, measured, size)), len(measured))
    guided = fit(lambda size: _guided(executor, measured, size, stack), len(measured))
    best, fault = ways[0], str(plain.classifier.traits.gradient)
    falls = [_fall(executor, evidence, way, tried) for way in ways if len(ways) > 1 or guided]
    if len(ways) > 1:
        best = ways[falls.index(max(falls))]
        own = max(falls[0], _fall(executor, evidence, plain, tried))
        if fault in ("own", "reentrant") and max(falls) > _CLEARLY_BETTER * own:
            fault = "misleading"
    setup.backward = best
    if guided:
        executor.record.warn("inner-network")
        setup.second = guided
        if _CLEARLY_BETTER * _fall(executor, evidence, guided, tried) >= max(falls):
            setup.backward, setup.second = guided, best if max(falls) > 0 else None
    if fault not in ("own", "reentrant") and setup.backward != plain:
        sequel = f". jostle took gradients {setup.backward.name}."
        executor.record.warn(f"{fault}-gradients", sequel=sequel)


def _ways(executor: Executor, samples: Tensor, batch_size: int) -> Iterator[Gradients]:
    """The usual one first. Most models have no other."""
    plain, failures = executor.gradients.plain, list[str]()
    smoothings = _smoothings(executor, plain, samples, batch_size, failures)
    if failures and not smoothings and plain.classifier.traits.gradient == "own":
        executor.record.warn("no-smoothing", reason=failures[0])
    yield from smoothings or [plain]
    for skipping in _skips_that_differ(plain, executor.runner.inputs(samples[:1])):
        yield (_smoothings(executor, skipping, samples, batch_size, []) or [skipping])[0]


def _guided(executor: Executor, samples: Tensor, size: int, stack: ExitStack) -> Gradients | None:
    """By way of a network inside the model. A defence may act only on inputs that are perturbed.

    A surrogate is a guide already, and under a criterion no predictions tell such a network.
    """
    setup, whole = executor.gradients, executor.checker.classifier
    if setup.plain.classifier is not setup.model or whole.traits.any_outputs:
        return None
    x = executor.runner.inputs(samples := samples.repeat(2)[:size])
    region, streams = executor.threat.around(x, samples), Streams.of(0, samples.to(x.device))
    half = len(x) // 2
    x = torch.cat([x[:half], Corner()._point(region, streams).view(x.shape)[half:].to(x)])
    if (network := find_inner_network(whole, x)) is None:
        return None
    options: Any = {"batch_size": whole.traits.most_rows, "device": whole.device}
    with Attempt():  # it is only a guess that this module is a classifier
        opening = open_model(
            network, executor.data, seed=executor.seed, passes=whole.passes, **options
        )
        inner = stack.enter_context(opening)
        guide: Gradients = Backprop(inner, inner.logits)
        if inner.traits.gradient != "missing":
            guide = (_smoothings(executor, guide, samples.unique(), size, []) or [guide])[0]
            return Guided(setup.plain, guide)
    return None


def _smoothings(
    executor: Executor, way: Gradients, samples: Tensor, batch_size: int, failures: list[str]
) -> list[Gradients]:
    """None if smoothing would gain nothing. None either if it fails, and `failures` says why."""
    least = way.classifier.traits.least_rows
    # Quarter batches, because tracing takes up to three times the memory of a gradient.
    batches = [
        _one_step(executor, way, rows) for rows in samples.split(max(least, batch_size // 4))
    ]
    radius = float(torch.cat([radii for _, _, radii in batches]).mean())
    pairs = [(way.classifier.padded(x), way.classifier.padded(moved)) for x, moved, _ in batches]
    points = [x for pair in pairs for x in pair]
    found: list[Gradients] = []
    with Attempt(failures):  # a model may do anything that smoothing cannot follow
        if (shifts := measure_shifts(way.output, pairs, radius)) is None:
            return []
        whole = Smoothed(way, shifts, through_detach=shifts.cuts_gradients)
        ways = [replace(whole, through_detach=False, failures=[])] * shifts.cuts_gradients + [whole]
        if isinstance(way, Backprop) and not shifts.has_steps:
            # A custom backward pass looks like a cut, and is none if it gives the true gradient.
            if shifts.cuts_gradients and _agrees(whole, points, {0.0: _SAME_DIRECTION}):
                ways = [replace(whole, shifts=replace(shifts, cuts_gradients=False))]
            if len(ways) == 1 and not shifts.has_relus and _agrees(whole, points, _NO_GAIN):
                return []
        x = points[0][:least]
        for one in ways:
            with Attempt(failures):
                if trial_read(one, x, Softness.even(x, 1.0, radius)).reached_input:
                    found.append(one)
    return found


def _agrees(smoothed: Smoothed, points: list[Tensor], limits: dict[float, float]) -> bool:
    """Whether the gradient at each softness in `limits` points where the model's own does."""
    if smoothed.classifier.traits.gradient not in ("own", "reentrant"):
        return False

    def direction(way: Gradients, x: Tensor, amount: float) -> Tensor:
        reading = trial_read(way, x, Softness.even(x, amount, smoothed.shifts.radius))
        gradient = reading.gradient.flatten(1).double()
        return gradient.div(gradient.norm(dim=1, keepdim=True))  # NaN if zero, which never agrees

    with Attempt():
        for x in points:
            own = direction(smoothed.inner, x, 0.0)
            for amount, limit in limits.items():
                if not (direction(smoothed, x, amount) - own).norm(dim=1).max() <= limit:
                    return False
        return not smoothed.failures
    return False


def _one_step(executor: Executor, way: Gradients, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs before and after one step of attack, which is random where there is no gradient."""
    x, annotations = executor.runner.fetch(samples)
    region = executor.threat.around(x, samples)
    with passing(annotations.extras):
        (reading,) = way.read(
            region.center.view(x.shape),
            [lambda logits: RivalMargin()(annotations.seen(logits), annotations.labels)],
        )
    gradient = reading.gradient.flatten(1).nan_to_num(0, 0, 0)
    chance = Streams.of(0, samples.to(x.device), "calibration").signs(region.width)
    gradient = gradient.where(gradient.any(1, keepdim=True), chance)
    moved = region.along(gradient)
    return region.center.view(x.shape), moved.view(x.shape), region.radius.mean(1)


def _fall(executor: Executor, evidence: Evidence, backward: Gradients, samples: Tensor) -> float:
    """How far a short attack lowers the margins, in sum."""
    trial = replace(executor, gradients=replace(executor.gradients, backward=backward))
    found = trial.measure(_STAGE, _TRIAL, evidence, samples)
    clean = evidence.clean[found.sample, 0]
    fall = float((clean - found.margin.to(clean)).nan_to_num(0, 0, 0).sum())
    return fall if fall > 1e-3 * float(clean.abs().sum()) else 0.0  # less is rounding noise


def _skips_that_differ(own: Gradients, x: Tensor) -> Iterator[Gradients]:
    """Leaving out a plain normalisation changes no sign, so on most models there are none."""

    def signs_of(way: Gradients) -> Tensor:
        with Attempt():
            return trial_read(way, x).gradient.nan_to_num(0).sign()
        return torch.zeros_like(x)

    entries = Entries(own.classifier.padded(x))
    with register_module_forward_pre_hook(entries.before):
        known = [signs_of(own)]
    for entry in range(min(len(entries.seen), _MOST_ENTRIES)):
        signs = signs_of(Skipping(own, entry))
        if signs.any() and all((signs == other).float().mean() < _SAME_SIGNS for other in known):
            known.append(signs)
            yield Skipping(own, entry)
