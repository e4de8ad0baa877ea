"""Try the options `half` and `compile`. Each is used if it is right: the clock decides nothing."""

import time
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.evaluation.executor import Executor
from jostle.evaluation.gradients import GradientSetup
from jostle.evaluation.request import Request
from jostle.models.gradients import Gradients, Guided, Softness, trial_read
from jostle.models.gradients.compiled import new_compilation
from jostle.models.gradients.speed import fault_of

_TOLERANCE, _HALF_TOLERANCE = 0.005, 0.02
_SLOWER = 1.3  # times as long. Less may be the clock's noise
_HOPELESS = 5.0  # on two rows, where overheads count most
_TIMINGS = {"cuda": 4}  # the fastest counts. A CUDA graph takes three calls to settle


def try_shortcuts(executor: Executor, samples: Tensor, request: Request) -> None:
    setup, traits = executor.gradients, executor.traits
    awkward = traits.saturates or traits.random or traits.stateful or traits.least_rows > 1
    awkward |= isinstance(setup.backward, Guided)
    for name in ("half", "compile"):
        if not getattr(request, name) or not len(samples):
            continue
        if awkward or traits.gradient != "own" or request.surrogate:
            setup.given_up[name].append("the model's outputs or gradients need special care")
            continue
        if name == "half":
            trial = replace(setup, half=True)
        else:
            trial = replace(setup, compilation=new_compilation(setup.model.device))
        work = partial(_fault, executor, name, trial, samples)
        if fault := executor.dispatcher.driver.fit(work, executor.dispatcher.driver.batch_size):
            setup.given_up[name].append(fault)
        else:
            setup.half, setup.compilation = trial.half, trial.compilation


def _fault(
    executor: Executor, name: str, trial: GradientSetup, samples: Tensor, batch_size: int
) -> str | None:
    """Also warns if the option is slower."""
    x = executor.runner.inputs(samples[:batch_size])
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    plain, fast = (
        setup.fast_stack(batch_size, setup.half) for setup in (executor.gradients, trial)
    )
    tolerance = max(_HALF_TOLERANCE if trial.half else _TOLERANCE, executor.traits.resolution)
    # Without float16 units a full batch can take minutes, so the warning has to come before it.
    early, warned = [(min(2, len(x)), _HOPELESS)] * (name == "half"), False
    for rows, slower in [*early, (len(x), _SLOWER)]:
        reading = x[:rows], Softness.even(x[:rows], 1.0, float(executor.threat.eps.mean()))
        fault = fault_of(plain, fast, *reading, tolerance)
        if name == "compile":  # of a model that has to be traced, only this read is compiled
            fault = fault or fault_of(plain, fast, x, None, tolerance)
        if fault := fault or next(iter(trial.given_up[name]), None):
            return fault
        before, after = (seconds_to_read(way, *reading) for way in (plain, fast))
        if after > slower * before and not warned:
            executor.record.warn("slower-option", now=True, name=name, factor=after / before)
            warned = True
    return None


def seconds_to_read(gradients: Gradients, x: Tensor, softness: Softness | None) -> float:
    times = []
    for _ in range(_TIMINGS.get(gradients.classifier.device.type, 2)):
        began = time.perf_counter()
        trial_read(gradients, x, softness).gradient.sum().item()  # waits for the device
        times.append(time.perf_counter() - began)
    return min(times)
