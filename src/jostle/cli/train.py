"""`jostle train`."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from rich.console import Console

from jostle.cli import groups, options, values
from jostle.cli.crafting import CraftingFlags
from jostle.cli.exits import Exit, escaped, print_json, stop, tell
from jostle.cli.groups import training
from jostle.cli.options import DataFlags, ModelFlags
from jostle.cli.outputs import refuse_overwriting

if TYPE_CHECKING:
    from jostle.loading import LoadedModel


@dataclass(frozen=True)
class TrainingFlags:
    """How the weights are learned."""

    epochs: Annotated[int, training(help="Passes over the data.")] = 30
    batch_size: Annotated[int, training(help="Samples in a batch, over all processes.")] = 128
    lr: Annotated[float, training(help="The peak learning rate.")] = 0.1
    weight_decay: Annotated[float, training(help="SGD's weight decay.")] = 5e-4
    trades: Annotated[float | None, training(help="Train by TRADES with this beta: 6.")] = None
    ema: Annotated[float | None, training(help="Average the weights at this decay: 0.995.")] = None
    augment: Annotated[
        Literal["crop-flip", "crop", "none"] | None,
        training(metavar="KIND", help="crop-flip (the default for RGB), crop (for grey) or none."),
    ] = None
    held_out: Annotated[
        int | None, training(help="Samples that select the epoch. By default a tenth, up to 1000.")
    ] = None
    bfloat16: Annotated[bool, training(help="Train in mixed precision.")] = False
    seed: options.Seed = 0


def train(
    console: Console,
    model: ModelFlags,
    data: DataFlags,
    crafting: CraftingFlags,
    learning: TrainingFlags,
    out: Annotated[Path, groups.output(help="A folder for the weights. A rerun goes on from it.")],
    device: options.Device = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a model on adversarial examples, and keep its most robust epoch.

    --checkpoint gives weights to start from. For 10 classes of RGB images there
    are the models jostle.training:cnn, :resnet, :wide_resnet and :small_cnn.
    """
    refuse_overwriting(out.glob("*.safetensors"), [model.checkpoint])

    from jostle.cli.sources import check_hub_flags, load, take_device
    from jostle.cli.torchrun import torchrun_group
    from jostle.training import train as train_model
    from jostle.training.history import COLLAPSE
    from jostle.training.session import require_trainable

    check_hub_flags(model.model, model.mean, model.std, crafting.bounds)
    attack = crafting.build()
    with torchrun_group() as ranks:
        place = take_device(device)
        given, fingerprints = _first_model(model, learning.seed)
        given = _with_head_for(data, given, out, announce=ranks.leads)
        share = max(1, learning.batch_size // ranks.count)
        loaded = load(given, data, crafting.bounds, place, share)
        loaded.data.sources = {"fingerprints": fingerprints}
        history = train_model(
            require_trainable(loaded.model),
            loaded.data,
            eps=crafting.eps,
            out=out,
            attack=attack,
            norm=crafting.norm,
            bounds=crafting.bounds,
            mean=model.mean,
            std=model.std,
            distributed=ranks.count > 1,
            progress=not quiet,
            **vars(learning),
        )
    if not ranks.leads:
        return
    if json:
        print_json(console, history.to_dict())
    else:
        for notice in history.warnings:
            if notice.code == COLLAPSE:  # it was first shown when it happened, perhaps hours ago
                console.out(f"Warning ({notice.code}): {notice}")
        best = history.best
        console.out(
            f"Best epoch: {best.number} of {len(history.epochs)}, with {best.clean_accuracy:.2%} "
            f"clean and {best.robust_accuracy:.2%} robust on {history.held_out:,} held-out samples."
            "\nThat figure chose the epoch and comes from a short attack. For one to report:\n"
            f"  {escaped(_next_command(model, data, crafting, out))}"
        )
    if history.gives_one_answer:
        stop(Exit.CHECK_FAILED, "Failed: the model gives one answer. The warning has the cure.")


def _first_model(model: ModelFlags, seed: int) -> tuple["LoadedModel", dict[str, str]]:
    """Build the model, and fingerprint where its weights came from, which a rerun must repeat."""
    import torch

    from jostle.loading import load_model
    from jostle.loading.hubs import HUBS
    from jostle.runs.fingerprints import fingerprint
    from jostle.training.adversary import derived_seed
    from jostle.training.session import require_trainable

    torch.manual_seed(derived_seed(seed, "weights", 0))
    given = load_model(model.model, model.checkpoint)
    weights = require_trainable(given.model).state_dict().values()
    # Fresh weights differ between machines and releases, and a resumed run replaces them.
    return given, {
        "weights in --checkpoint": fingerprint(weights) if model.checkpoint else "no checkpoint",
        "hub models in --model": model.model if model.model.partition(":")[0] in HUBS else "no hub",
    }


def _with_head_for(
    data: DataFlags, given: "LoadedModel", out: Path, announce: bool
) -> "LoadedModel":
    """Give a hub model as many outputs as the data has classes."""
    from jostle.cli.sources import read_data
    from jostle.training.folder import TrainingFolder

    # Version 1 of the folder kept the hub's head, and such a run goes on as it began.
    if given.rebuild is None or TrainingFolder(out).resumes_version_1():
        return given
    samples = read_data(data, replace(given, class_names=None), (0, 1))
    classes = len(samples.class_names or samples.labels.unique())
    if classes < 2 or samples.labels.max() >= classes:  # numbers with gaps name the hub's classes
        return given
    if (fitted := given.with_classes(classes)) is not given and announce:
        tell(f"The model gets a new head for the data's {classes} classes.")
    return fitted


def _next_command(model: ModelFlags, data: DataFlags, crafting: CraftingFlags, out: Path) -> str:
    """Write the command that evaluates the best weights."""
    from jostle.report.wording import radius

    flags = vars(model) | {"checkpoint": out / "best.safetensors", "eps": radius(crafting.eps)}
    flags |= {"norm": crafting.norm, "bounds": crafting.bounds} | vars(data)
    del flags["data"], flags["limit"], flags["ignore_columns"]
    words = ["jostle", "evaluate"]
    for name, value in flags.items():
        if value not in (None, getattr(CraftingFlags, name, None)):  # defaults are left out
            words += [values.flag_name(name), values.as_text(value)]
    words += [f"--ignore-column={name}" for name in data.ignore_columns or ()]
    return shlex.join([*words, "--data", "TEST_SET"])
