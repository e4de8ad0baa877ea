"""Try the shortcuts that the user asked for, and keep those that are right and faster."""

import time
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.models.compiled import Compiled
from jostle.models.reader import Reader
from jostle.models.shortcuts import Shortcuts, fault_of, trial_read
from jostle.models.surrogate import View
from jostle.search.bench import Bench

_TOLERANCE, _HALF_TOLERANCE = 0.005, 0.02  # the first allows for TF32
_LEAST_GAIN = 1.05
_HOPELESS = 5.0  # times as slow on two rows: a full batch could take minutes
_TIMINGS = {"cpu": 2, "cuda": 4}  # the fastest counts. A CUDA graph takes three calls to settle


def drop_unusable_shortcuts(bench: Bench) -> None:
    shortcuts = bench.shortcuts
    if bench.view != View() or bench.classifier.company is not None:
        for name in sorted({*shortcuts.wanted, *shortcuts.names()} - {"channels-last"}):
            shortcuts.give_up(name, "the model's outputs or gradients need special care")
        shortcuts.wanted.clear()


def try_shortcuts(bench: Bench, samples: Tensor, batch_size: int) -> None:
    shortcuts = bench.shortcuts
    while shortcuts.wanted:
        name = shortcuts.wanted[0]
        if name == "half":
            trial = replace(shortcuts, half=True, given_up={})
        else:
            compiled = Compiled(bench.classifier.device, bench.classifier.passes)
            trial = replace(shortcuts, compiled=compiled, given_up={})
        if fault := _fault(bench, trial, samples, batch_size):
            shortcuts.give_up(name, fault)
        else:
            shortcuts.half, shortcuts.compiled = trial.half, trial.compiled
        shortcuts.wanted.pop(0)  # last, since running out of memory repeats the trial


def _fault(bench: Bench, trial: Shortcuts, samples: Tensor, batch_size: int) -> str | None:
    x = bench.fetch(samples[torch.arange(batch_size) % len(samples)])[0]
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    readers = [
        replace(bench, shortcuts=shortcuts).fast_reader(shortcuts.half, batch_size)
        for shortcuts in (bench.shortcuts, trial)
    ]
    bars = [(2, 1 / _HOPELESS)] if trial.half and not trial.compiled else []
    for rows, least_gain in [*bars, (batch_size, _LEAST_GAIN)]:
        steepness = torch.ones(len(x[:rows]), dtype=x.dtype, device=x.device)
        plainly, otherwise = (
            partial(trial_read, reader, x[:rows], steepness) for reader in readers
        )
        fault = fault_of(plainly, otherwise, _HALF_TOLERANCE if trial.half else _TOLERANCE)
        if fault := fault or trial.given_up.get("compile"):
            return fault
        before, after = (seconds_to_read(reader, x[:rows], steepness) for reader in readers)
        if before < least_gain * after:
            return f"it takes {after / before:.2f} times as long here"
    return None


def seconds_to_read(reader: Reader, x: Tensor, steepness: Tensor) -> float:
    times = []
    for _ in range(_TIMINGS.get(x.device.type, 2)):
        began = time.perf_counter()
        trial_read(reader, x, steepness).gradient.sum().item()  # waits for the device
        times.append(time.perf_counter() - began)
    return min(times)
