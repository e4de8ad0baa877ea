"""Replay a run's passes on the bare model. Smoothing therefore counts as overhead."""

import argparse
from functools import partial

import torch
from torch import nn

import jostle
from benchmarks.case import Case
from benchmarks.costs.timing import bare_gradient, fastest
from jostle.attacks import pgd

Call = tuple[int, bool, bool]
"""Its rows, whether they are in the usual layout, and whether a gradient is read."""


def run(args: argparse.Namespace) -> None:
    case = Case.load(args)
    batch = case.first(args.batch_size)
    jobs = {
        "evaluate": partial(
            jostle.evaluate, data=(case.x, case.y), batch_size=args.batch_size, **case.threat
        ),
        "PGD, 20 steps": partial(pgd(steps=20), x=batch.x, y=batch.y, **case.threat),
    }
    for name, job in jobs.items():
        calls: list[Call] = []
        rivals = {
            "job": partial(_note_calls, job, case.model, calls),
            "bare": partial(_replay, calls, case),
        }
        seconds = fastest(rivals, args.repeats)
        print(
            f"{name}: {seconds['job']:.2f} s, of which the model takes {seconds['bare']:.2f} s "
            f"({seconds['bare'] / seconds['job']:.0%}) in {len(calls)} calls"
        )


def _note_calls(job, model: nn.Module, calls: list[Call]) -> None:
    calls.clear()

    def note(_, inputs) -> None:
        calls.append((len(inputs[0]), inputs[0].is_contiguous(), inputs[0].requires_grad))

    with model.register_forward_pre_hook(note):
        job(model)


def _replay(calls: list[Call], case: Case) -> None:
    usual = case.x[torch.arange(max(rows for rows, _, _ in calls)) % len(case.x)]
    last = usual.contiguous(memory_format=torch.channels_last) if usual.ndim == 4 else usual
    for rows, contiguous, with_gradient in calls:
        x = (usual if contiguous else last)[:rows]
        with torch.set_grad_enabled(with_gradient):
            bare_gradient(case.model, x) if with_gradient else case.model(x)
