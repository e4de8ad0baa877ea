"""Peak memory, each in a process of its own: resident memory on Linux, or else the GPU's."""

import argparse
import logging
import multiprocessing
import os
import re
from pathlib import Path

import torch

import jostle
from benchmarks.case import Case
from benchmarks.costs.timing import bare_gradient


def run(args: argparse.Namespace) -> None:
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that freed tensors leave the process
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        (bare_peak, bare_rise), (peak, rise) = (
            pool.apply(_measure, (args, bare)) for bare in (True, False)
        )
    for name, ours, bare in (("memory", peak, bare_peak), ("beyond the model", rise, bare_rise)):
        ratio = ours / max(1, bare)
        print(f"- {name}: {ours >> 20} MB against a plain gradient's {bare >> 20} ({ratio:.2f}×)")


def _measure(args: argparse.Namespace, bare: bool) -> tuple[int, int]:
    logging.disable()
    case = Case.load(args)
    jostle.evaluate(
        case.model, (case.x[:1], case.y[:1]), effort="quick", max_passes=1, **case.threat
    )  # imports
    before = _peak(case.x.device, reset=True)
    if bare:
        bare_gradient(case.model, case.x[: args.batch_size])
    else:
        limits = {"batch_size": args.batch_size, "max_passes": args.max_passes}
        jostle.evaluate(case.model, (case.x, case.y), **limits, **case.threat)
    peak = _peak(case.x.device)
    return peak, peak - before


def _peak(device: torch.device, reset: bool = False) -> int:
    if device.type == "cuda":
        if reset:
            torch.cuda.reset_peak_memory_stats(device)
        return torch.cuda.max_memory_allocated(device)
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
