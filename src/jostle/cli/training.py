"""The work of `jostle train`, once its flags are read."""

import os
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import fields
from types import SimpleNamespace

import torch
import torch.distributed as dist

from jostle.cli.exits import print_json
from jostle.cli.sources import check_hub_flags, load_sources
from jostle.cli.torchrun import torchrun_group
from jostle.cli.train_attack import build_attack
from jostle.report.wording import percent, radius
from jostle.runs.fingerprints import fingerprint
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks
from jostle.threat.arguments import read_bounds
from jostle.training import History
from jostle.training.adversary import derived_seed
from jostle.training.folder import TrainingFolder
from jostle.training.recipe import Recipe
from jostle.training.session import Session, require_trainable

_PREPARATION = ("layout", "size", "resize", "channels", "classes")
_USUAL = {"norm": "Linf", "bounds": [0, 1], "layout": "auto"}


def run(flags: SimpleNamespace) -> None:
    check_hub_flags(flags.model, flags.mean, flags.std, flags.bounds)
    flags.attack = build_attack(flags.attack, flags.step, flags.steps)
    recipe = Recipe(**{field.name: getattr(flags, field.name) for field in fields(Recipe)})
    sources = {name: getattr(flags, name) for name in ("model", "checkpoint", "data")}
    sources["data_options"] = {name: getattr(flags, name) for name in ("limit", *_PREPARATION)}
    torch.manual_seed(derived_seed(flags.seed, "weights", 0))
    # Whatever the user's code prints must not end up in the JSON.
    with torchrun_group() as rank, redirect_stdout(sys.stderr):
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        loaded = load_sources(sources, read_bounds(flags.bounds), flags.device, local_rank)
        model = require_trainable(loaded.model)
        # Fresh weights differ between machines and releases, and a resumed run replaces them.
        is_fresh = flags.checkpoint is None
        first = "no checkpoint" if is_fresh else fingerprint(model.state_dict().values())
        ranks = (
            Ranks.of_default_group() if dist.is_available() and dist.is_initialized() else Ranks()
        )
        with Progress(ranks.leads and not flags.quiet) as progress:
            session = Session(model, loaded.data, recipe, flags.out, ranks, progress)
            history = session.run({"weights in --checkpoint": first})
    if rank:
        return
    if flags.json:
        print_json(history.to_dict())
    else:
        _print_summary(history, flags)


def _print_summary(history: History, flags: SimpleNamespace) -> None:
    best = history.best
    print(
        f"Best epoch: {best.number} of {len(history.epochs)}, with {percent(best.clean_accuracy)} "
        f"clean and {percent(best.robust_accuracy)} robust on {history.held_out:,} held-out "
        "samples.\nThat figure chose the epoch and comes from a short attack. For one to report:\n"
        f"  {_evaluation_command(flags)}"
    )


def _evaluation_command(flags: SimpleNamespace) -> str:
    words = ["jostle", "evaluate", "--model", flags.model]
    words += ["--checkpoint", str(TrainingFolder(flags.out).best), "--eps", radius(flags.eps)]
    for name in ("norm", "bounds", "mean", "std", *_PREPARATION):
        if (value := getattr(flags, name)) not in (None, _USUAL.get(name)):
            words += [f"--{name}", ",".join(map(str, value if type(value) is list else [value]))]
    return shlex.join([*words, "--data", "TEST_SET"])
