"""Replay a run's passes on the bare model. Smoothing therefore counts as overhead."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import torch
from torch import nn

import jostle
from benchmarks.case import Case
from benchmarks.costs.timing import fastest
from jostle.attacks import pgd
from jostle.models.classifier import Passes

Job = Callable[[nn.Module], object]


@dataclass
class Call:
    rows: int
    channels_last: bool
    backward_passes: int = 0


def run(args: argparse.Namespace) -> None:
    case = Case.load(args)
    data, options = (
        (case.x, case.y),
        case.threat | {"batch_size": args.batch_size, "max_passes": args.max_passes},
    )
    calls = report("evaluate", partial(jostle.evaluate, data=data, **options), case, args)
    batch = case.first(max(call.rows for call in calls))
    fixed = partial(pgd(steps=20), x=batch.x, y=batch.y, **case.threat)
    report("PGD, 20 steps", fixed, case, args)


def report(name: str, job: Job, case: Case, args: argparse.Namespace) -> list[Call]:
    calls: list[Call] = []
    rivals = {
        "job": partial(note_calls, job, case.model, calls),
        "bare": partial(replay, calls, case),
    }
    seconds = fastest(rivals, args.repeats, args.clock)
    passes = sum(call.rows * (1 + call.backward_passes) for call in calls)
    print(
        f"- {name}: {seconds['job']:.2f} s, of which the model takes {seconds['bare']:.2f} s "
        f"({seconds['bare'] / seconds['job']:.0%}) for {passes:,} passes in {len(calls)} calls",
        flush=True,
    )
    return calls


def note_calls(job: Job, model: nn.Module, calls: list[Call]) -> None:
    """A graph that is built and never differentiated earns the model no backward pass."""
    calls.clear()

    def forward(_, inputs) -> None:
        calls.append(Call(len(inputs[0]), not inputs[0].is_contiguous()))

    def count(passes: Passes, name: str, value: object) -> None:
        if name == "backward" and value > vars(passes).get(name, value):
            calls[-1].backward_passes += 1
        vars(passes)[name] = value

    with model.register_forward_pre_hook(forward), patch.object(Passes, "__setattr__", count):
        job(model)


def replay(calls: list[Call], case: Case) -> None:
    usual = case.x[torch.arange(max(call.rows for call in calls)) % len(case.x)]
    last = usual.contiguous(memory_format=torch.channels_last) if usual.ndim == 4 else usual
    for call in calls:
        x = (last if call.channels_last else usual)[: call.rows].detach().requires_grad_()
        with torch.set_grad_enabled(call.backward_passes > 0):
            score = case.model(x)[:, 0].sum()
        for remaining in reversed(range(call.backward_passes)):
            torch.autograd.grad(score, x, retain_graph=remaining > 0)
