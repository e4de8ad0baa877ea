"""`jostle train`."""

import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from typer import Context

from jostle.cli import groups, options
from jostle.cli.exits import explaining_errors, print_json
from jostle.errors import InputError, require_choice

if TYPE_CHECKING:
    from jostle.attacks import Attack
    from jostle.loading import LoadedModel
    from jostle.results.notice import Notice
    from jostle.training import History

_ATTACKS = ("pgd", "raw-pgd", "rgd", "scale-free-rgd", "fast")
_USUAL = {"norm": "Linf", "bounds": [0, 1], "layout": "auto"}


def train(
    context: Context,
    model: Annotated[
        str,
        groups.model(
            help="As for evaluate. For 10 classes of RGB images there are jostle.training:cnn, "
            ":resnet, :wide_resnet and :small_cnn."
        ),
    ],
    data: Annotated[Path, groups.data(help="The training set, in any format that evaluate reads.")],
    eps: options.Eps,
    out: Annotated[
        Path, groups.output(help="A folder for the checkpoints. A rerun goes on from it.")
    ],
    norm: options.Norm = "Linf",
    bounds: options.Bounds = "0,1",
    attack: Annotated[
        str,
        groups.attack(
            help="pgd, raw-pgd, rgd, scale-free-rgd, or fast for one sign step of 1.25 eps."
        ),
    ] = "pgd",
    step: options.Step = None,
    steps: options.Steps = 10,
    trades: Annotated[
        float | None,
        groups.training(metavar="BETA", help="Train by TRADES with this weight, such as 6."),
    ] = None,
    ema: Annotated[
        float | None,
        groups.training(
            metavar="DECAY", help="Keep a moving average of the weights, such as with 0.995."
        ),
    ] = None,
    epochs: Annotated[int, groups.training(help="Passes over the data.")] = 30,
    batch_size: Annotated[
        int, groups.training(help="Samples in a batch, over all processes.")
    ] = 128,
    lr: Annotated[float, groups.training(help="The peak learning rate.")] = 0.1,
    weight_decay: Annotated[float, groups.training(help="SGD's weight decay.")] = 5e-4,
    augment: Annotated[
        str | None,
        groups.training(help="crop-flip (the default for RGB), crop (for grey images) or none."),
    ] = None,
    held_out: Annotated[
        int | None,
        groups.data(help="Samples that select the epoch. By default a tenth, up to 1000."),
    ] = None,
    bfloat16: Annotated[
        bool, groups.training("--bfloat16", help="Train in mixed precision.")
    ] = False,
    checkpoint: Annotated[Path | None, groups.model(help="Weights to start from.")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    limit: options.Limit = None,
    layout: options.Layout = "auto",
    size: options.Size = None,
    resize: options.Resize = None,
    channels: options.Channels = None,
    classes: options.Classes = None,
    label_column: options.LabelColumn = None,
    ignore_columns: options.IgnoreColumns = None,
    seed: Annotated[
        int, groups.training(help="Decides the first weights and every random choice.")
    ] = 0,
    device: options.Device = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on adversarial examples, and keep its most robust epoch."""
    flags = SimpleNamespace(**locals())
    with explaining_errors("Repeat the command to go on."):
        options.read_numbers(flags)
        require_choice("--attack", attack, _ATTACKS)
        if doubt := options.doubt_step(flags):
            _warn(doubt)
        if attack != "fast":
            flags.step = options.read_step(attack, step)
        elif steps != 1 and getattr(context.get_parameter_source("steps"), "name", "") != "DEFAULT":
            raise InputError("--attack fast takes one step. Leave out --steps, or use pgd.")
        _run(flags)


def _attack(flags: SimpleNamespace) -> "Attack":
    from jostle.training import fast_fgsm

    if flags.attack != "fast":
        return options.build_attack(flags.attack, flags.step, flags.steps)
    if flags.step is None:
        return fast_fgsm()
    return fast_fgsm(step=options.number("--step", flags.step))


def _run(flags: SimpleNamespace) -> None:
    import torch
    import torch.distributed as dist

    from jostle.cli.sources import check_hub_flags, load_sources, take_device
    from jostle.cli.torchrun import torchrun_group
    from jostle.loading import load_model
    from jostle.runs.fingerprints import fingerprint
    from jostle.runs.progress import Progress
    from jostle.runs.ranks import Ranks
    from jostle.threat.arguments import read_bounds
    from jostle.training.adversary import derived_seed
    from jostle.training.recipe import Recipe
    from jostle.training.session import Session, require_trainable

    check_hub_flags(flags.model, flags.mean, flags.std, flags.bounds)
    flags.attack = _attack(flags)
    recipe = Recipe(**{field.name: getattr(flags, field.name) for field in fields(Recipe)})
    sources = {name: getattr(flags, name) for name in ("model", "checkpoint", "data")}
    sources["data_options"] = {key: getattr(flags, key) for key in ("limit", *options.PREPARATION)}
    sources["data_options"] |= {
        key: value for key in options.COLUMNS if (value := getattr(flags, key))
    }
    torch.manual_seed(derived_seed(flags.seed, "weights", 0))
    # Whatever the user's code prints must not end up in the JSON.
    with torchrun_group() as rank, redirect_stdout(sys.stderr):
        joined = dist.is_available() and dist.is_initialized()
        ranks = Ranks.of_default_group() if joined else Ranks()
        share = max(1, recipe.batch_size // ranks.count)
        device = str(take_device(flags.device))
        given = load_model(flags.model, flags.checkpoint)
        weights = require_trainable(given.model).state_dict().values()
        # Fresh weights differ between machines and releases, and a resumed run replaces them.
        first = "no checkpoint" if flags.checkpoint is None else fingerprint(weights)
        fitted = _with_head_for_data(given, flags, ranks.leads)
        loaded = load_sources(sources, read_bounds(flags.bounds), device, share, [fitted])
        model = require_trainable(loaded.model)
        with Progress(ranks.leads and not flags.quiet) as progress:
            session = Session(model, loaded.data, recipe, flags.out, ranks, progress, _warn)
            history = session.run({"weights in --checkpoint": first})
    if rank:
        return
    if flags.json:
        print_json(history.to_dict())
    else:
        _print_summary(history, flags)


def _with_head_for_data(
    given: "LoadedModel", flags: SimpleNamespace, speaks: bool
) -> "LoadedModel":
    """A hub model gets as many outputs as the data has classes."""
    from jostle.data.loading import load_data
    from jostle.training.folder import TrainingFolder

    # Version 1 kept the hub's head, and a run of that version goes on as it began.
    if given.rebuild is None or TrainingFolder(flags.out).resumes_version_1():
        return given
    preparation = {key: getattr(flags, key) for key in options.PREPARATION}
    preparation |= {key: value for key in options.COLUMNS if (value := getattr(flags, key))}
    data = load_data(flags.data, prepare=given.prepare, synsets=given.synsets, **preparation)
    classes = len(data.class_names or data.labels.unique())
    if classes < 2 or data.labels.max() >= classes:  # numbers with gaps name the hub's own classes
        return given
    fitted = given.with_classes(classes)
    if speaks and fitted is not given:
        print(f"The model gets a new head for the data's {classes} classes.", file=sys.stderr)
    return fitted


def _warn(notice: "Notice") -> None:
    print(f"Warning ({notice.code}): {notice}", file=sys.stderr)


def _print_summary(history: "History", flags: SimpleNamespace) -> None:
    from jostle.report.wording import percent, radius
    from jostle.training.folder import TrainingFolder
    from jostle.training.overfitting import COLLAPSE

    words = ["jostle", "evaluate", "--model", flags.model]
    words += ["--checkpoint", str(TrainingFolder(flags.out).best), "--eps", radius(flags.eps)]
    for name in ("norm", "bounds", "mean", "std", *options.PREPARATION, "label_column"):
        if (value := getattr(flags, name)) not in (None, _USUAL.get(name)):
            text = ",".join(map(str, value if type(value) is list else [value]))
            words += [f"--{name.replace('_', '-')}", text]
    words += [f"--ignore-column={name}" for name in flags.ignore_columns or ()]
    best = history.best
    for notice in history.warnings:
        if notice.code == COLLAPSE:  # said again, since that may be hours ago
            print(f"Warning ({notice.code}): {notice}")
    print(
        f"Best epoch: {best.number} of {len(history.epochs)}, with {percent(best.clean_accuracy)} "
        f"clean and {percent(best.robust_accuracy)} robust on {history.held_out:,} held-out "
        "samples.\nThat figure chose the epoch and comes from a short attack. For one to report:\n"
        f"  {shlex.join(words)} --data TEST_SET"
    )
