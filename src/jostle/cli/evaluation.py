"""The work of `jostle evaluate`, once its flags are read."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
from rich.console import Console

from jostle.cli.exits import Exit, print_json, stop
from jostle.cli.sources import Loaded, check_hub_flags, load_mask, load_sources, moved
from jostle.cli.torchrun import torchrun_group
from jostle.errors import InputError
from jostle.evaluation.request import Request
from jostle.evaluation.session import run_evaluation
from jostle.loading import load_model
from jostle.report.files import write_reports
from jostle.report.terminal import print_summary
from jostle.results.result import Result
from jostle.threat import Threat
from jostle.threat.arguments import read_bounds

_DATA_OPTIONS = ("limit", "layout", "size", "resize", "channels")


def run(flags: SimpleNamespace) -> None:
    _check(flags)
    # Whatever the user's code prints must not end up in the JSON.
    with torchrun_group() as rank, redirect_stdout(sys.stderr):
        sources = _sources(flags)
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        loaded = load_sources(sources, read_bounds(flags.bounds), flags.device, local_rank)
        result = run_evaluation(loaded.model, loaded.data, _request(flags, loaded, sources))
    if rank:
        return
    if flags.json:
        print_json(result.to_dict())
    else:
        print_summary(result, Console(highlight=False))
    write_reports(result, loaded.data, html=flags.html, csv=flags.csv)
    if flags.out and not flags.quiet:
        print(f"Report: {flags.out / 'report.html'}", file=sys.stderr)
    if flags.fail_under is not None:
        _gate(result, flags.fail_under)


def _check(flags: SimpleNamespace) -> None:
    check_hub_flags(flags.model, flags.mean, flags.std, flags.bounds)
    for path in filter(None, (flags.html, flags.csv)):
        in_run_folder = flags.out and path.parent.resolve() == flags.out.resolve()
        if path.is_dir() or not (path.parent.is_dir() or in_run_folder):
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")


def _sources(flags: SimpleNamespace) -> dict[str, Any]:
    def absolute(path: Path | None) -> str | None:
        return None if path is None else str(path.expanduser().resolve())

    file, _, function = flags.model.rpartition(":")
    options = {name: getattr(flags, name) for name in _DATA_OPTIONS}
    options["classes"] = absolute(flags.classes)
    return {
        "model": f"{absolute(Path(file))}:{function}" if file.endswith(".py") else flags.model,
        "checkpoint": absolute(flags.checkpoint),
        "data": absolute(flags.data),
        "data_options": {name: value for name, value in options.items() if value is not None},
        "command": ["jostle", *sys.argv[1:]],
    }


def _request(flags: SimpleNamespace, loaded: Loaded, sources: dict[str, Any]) -> Request:
    mask = flags.mask and load_mask(flags.mask)
    shape = loaded.data.shape
    return Request(
        threat=Threat.build(shape, flags.eps, flags.norm, flags.bounds, mask, flags.eight_bit),
        mean=flags.mean,
        std=flags.std,
        effort=flags.effort,
        radii=flags.radii or (),
        audit=flags.audit,
        surrogate=flags.surrogate and moved(load_model(flags.surrogate).model, loaded.device),
        seed=flags.seed,
        batch_size=flags.batch_size,
        device=loaded.device,
        compile=flags.compile,
        half=flags.half,
        out=flags.out,
        time_limit=flags.time,
        max_passes=flags.max_passes,
        distributed=dist.is_available() and dist.is_initialized(),
        progress=not flags.quiet,
        sources=sources,
    )


def _gate(result: Result, least: float) -> None:
    if not result.complete:
        stop(Exit.CHECK_FAILED, "Failed: the run is partial.")
    if not result.reliable:
        stop(Exit.CHECK_FAILED, "Failed: the figure is unreliable. See the warnings.")
    if result.robust_accuracy < least:
        stop(Exit.CHECK_FAILED, f"Failed: robust accuracy {result.robust_accuracy:g} < {least:g}.")
