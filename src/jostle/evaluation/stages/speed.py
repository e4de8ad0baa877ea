"""Try the options `half` and `compile`, and keep those that are right and faster."""

import time
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.evaluation.gradients import GradientSetup
from jostle.evaluation.search import Search
from jostle.models.gradients import Gradients, Softness, trial_read
from jostle.models.gradients.compiled import new_compilation
from jostle.models.gradients.speed import fault_of

_TOLERANCE, _HALF_TOLERANCE = 0.005, 0.02  # the first allows for TF32
_LEAST_GAIN = 1.05
_HOPELESS = 5.0  # times as slow on two rows: a full batch could take minutes
_TIMINGS = {"cpu": 2, "cuda": 4}  # the fastest counts. A CUDA graph takes three calls to settle


def try_shortcuts(search: Search) -> None:
    setup, traits, samples = search.gradients, search.traits, search.ledger.survivors()
    awkward = traits.saturates or traits.random or traits.stateful or traits.least_rows > 1
    for name in ("half", "compile"):
        if not getattr(search.request, name) or not len(samples):
            continue
        if awkward or traits.gradient != "own" or search.request.surrogate:
            setup.given_up[name].append("the model's outputs or gradients need special care")
        else:
            trial = replace(setup, half=True)
            if name == "compile":
                trial = replace(
                    setup, compilation=new_compilation(search.checker.classifier.device)
                )
            race = partial(_fault, search, trial, samples)
            if fault := search.dispatcher.fit(race, search.dispatcher.batch_size):
                setup.given_up[name].append(fault)
            else:
                setup.half, setup.compilation = trial.half, trial.compilation


def _fault(search: Search, trial: GradientSetup, samples: Tensor, batch_size: int) -> str | None:
    x = search.runner.inputs(samples[torch.arange(batch_size) % len(samples)])
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    plain, fast = (setup.fast_stack(batch_size, setup.half) for setup in (search.gradients, trial))
    bars = [(2, 1 / _HOPELESS)] if trial.half and not trial.compilation else []
    for rows, least_gain in [*bars, (batch_size, _LEAST_GAIN)]:
        ones = torch.ones_like(x[:rows].flatten(1)[:, 0])
        # Smoothed gradients are never compiled.
        softness = (
            None if trial.compilation else Softness(ones, ones * float(search.threat.eps.mean()))
        )
        tolerance = _HALF_TOLERANCE if trial.half else _TOLERANCE
        fault = fault_of(plain, fast, x[:rows], softness, tolerance)
        if fault := fault or (trial.compilation and next(iter(trial.given_up["compile"]), None)):
            return fault
        before, after = (seconds_to_read(way, x[:rows], softness) for way in (plain, fast))
        if before < least_gain * after:
            return f"it takes {after / before:.2f} times as long here"
    return None


def seconds_to_read(gradients: Gradients, x: Tensor, softness: Softness | None) -> float:
    times = []
    for _ in range(_TIMINGS.get(x.device.type, 2)):
        began = time.perf_counter()
        trial_read(gradients, x, softness).gradient.sum().item()  # waits for the device
        times.append(time.perf_counter() - began)
    return min(times)
