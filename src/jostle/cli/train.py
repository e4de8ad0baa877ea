"""`jostle train`."""

import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jostle.cli import options
from jostle.cli.exits import explaining_errors, print_json

if TYPE_CHECKING:
    from jostle.training import History

_USUAL = {"norm": "Linf", "bounds": [0, 1], "layout": "auto"}


def train(
    model: Annotated[
        str,
        Option(
            help="As for evaluate. For 10 classes of RGB images there are jostle.training:cnn, "
            ":resnet, :wide_resnet and :small_cnn."
        ),
    ],
    data: Annotated[Path, Option(help="The training set, in any format that evaluate reads.")],
    eps: options.Eps,
    out: Annotated[Path, Option(help="A folder for the checkpoints. A rerun goes on from it.")],
    norm: options.Norm = "Linf",
    bounds: options.Bounds = "0,1",
    attack: options.Rule = "pgd",
    step: options.Step = None,
    steps: options.Steps = 10,
    epochs: Annotated[int, Option(help="Passes over the data.")] = 30,
    batch_size: Annotated[int, Option(help="Over all ranks together.")] = 128,
    lr: Annotated[float, Option(help="The peak learning rate.")] = 0.1,
    weight_decay: Annotated[float, Option(help="SGD's weight decay.")] = 5e-4,
    augment: Annotated[
        str | None,
        Option(help="crop-flip, crop or none. By default for RGB, grey and other inputs."),
    ] = None,
    held_out: Annotated[
        int | None, Option(help="Samples that select the epoch. By default a tenth, up to 1000.")
    ] = None,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Train in mixed precision.")] = False,
    checkpoint: Annotated[Path | None, Option(help="Weights to start from.")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    limit: options.Limit = None,
    layout: options.Layout = "auto",
    size: options.Size = None,
    resize: options.Resize = None,
    channels: options.Channels = None,
    classes: options.Classes = None,
    seed: Annotated[int, Option(help="Decides the first weights and every random choice.")] = 0,
    device: options.Device = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on adversarial examples, and keep its most robust epoch."""
    flags = SimpleNamespace(**locals())
    with explaining_errors("Repeat the command to go on."):
        options.read_numbers(flags)
        flags.step = options.read_step(attack, step)
        _run(flags)


def _run(flags: SimpleNamespace) -> None:
    import torch
    import torch.distributed as dist

    from jostle.cli.sources import check_hub_flags, load_sources
    from jostle.cli.torchrun import torchrun_group
    from jostle.runs.fingerprints import fingerprint
    from jostle.runs.progress import Progress
    from jostle.runs.ranks import Ranks
    from jostle.threat.arguments import read_bounds
    from jostle.training.adversary import derived_seed
    from jostle.training.recipe import Recipe
    from jostle.training.session import Session, require_trainable

    check_hub_flags(flags.model, flags.mean, flags.std, flags.bounds)
    flags.attack = options.build_attack(flags.attack, flags.step, flags.steps)
    recipe = Recipe(**{field.name: getattr(flags, field.name) for field in fields(Recipe)})
    sources = {name: getattr(flags, name) for name in ("model", "checkpoint", "data")}
    sources["data_options"] = {key: getattr(flags, key) for key in ("limit", *options.PREPARATION)}
    torch.manual_seed(derived_seed(flags.seed, "weights", 0))
    # Whatever the user's code prints must not end up in the JSON.
    with torchrun_group() as rank, redirect_stdout(sys.stderr):
        joined = dist.is_available() and dist.is_initialized()
        ranks = Ranks.of_default_group() if joined else Ranks()
        share = max(1, recipe.batch_size // ranks.count)
        loaded = load_sources(sources, read_bounds(flags.bounds), flags.device, share)
        model = require_trainable(loaded.model)
        # Fresh weights differ between machines and releases, and a resumed run replaces them.
        is_fresh = flags.checkpoint is None
        first = "no checkpoint" if is_fresh else fingerprint(model.state_dict().values())
        with Progress(ranks.leads and not flags.quiet) as progress:
            session = Session(model, loaded.data, recipe, flags.out, ranks, progress)
            history = session.run({"weights in --checkpoint": first})
    if rank:
        return
    if flags.json:
        print_json(history.to_dict())
    else:
        _print_summary(history, flags)


def _print_summary(history: "History", flags: SimpleNamespace) -> None:
    from jostle.report.wording import percent, radius
    from jostle.training.folder import TrainingFolder

    words = ["jostle", "evaluate", "--model", flags.model]
    words += ["--checkpoint", str(TrainingFolder(flags.out).best), "--eps", radius(flags.eps)]
    for name in ("norm", "bounds", "mean", "std", *options.PREPARATION):
        if (value := getattr(flags, name)) not in (None, _USUAL.get(name)):
            words += [f"--{name}", ",".join(map(str, value if type(value) is list else [value]))]
    best = history.best
    print(
        f"Best epoch: {best.number} of {len(history.epochs)}, with {percent(best.clean_accuracy)} "
        f"clean and {percent(best.robust_accuracy)} robust on {history.held_out:,} held-out "
        "samples.\nThat figure chose the epoch and comes from a short attack. For one to report:\n"
        f"  {shlex.join(words)} --data TEST_SET"
    )
