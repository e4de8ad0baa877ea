"""A whole training run."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from jostle.attacks import pgd
from jostle.attacks.base import CallableAttack
from jostle.data.loading import as_samples
from jostle.devices import host_by_default
from jostle.models.extras import accepted_by
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks
from jostle.training.history import History
from jostle.training.recipe import Recipe
from jostle.training.session import Session
from jostle.types import Data


@host_by_default()
def train(
    model: nn.Module,
    data: Data,
    *,
    eps: float,
    out: str | Path,
    attack: CallableAttack[Any] | None = None,
    norm: str = "Linf",
    bounds: tuple[float, float] = (0.0, 1.0),
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    epochs: int = 30,
    batch_size: int = 128,
    lr: float = 0.1,
    weight_decay: float = 5e-4,
    augment: Literal["crop-flip", "crop", "none"] | None = None,
    held_out: int | None = None,
    bfloat16: bool = False,
    seed: int = 0,
    trades: float | None = None,
    ema: float | None = None,
    distributed: bool = False,
    progress: bool = False,
) -> History:
    """Train `model` on adversarial examples, and leave it at its best epoch, in evaluation mode.

    Args:
        model: Trained in place, on the device that it is on. A table's column names become its
            `feature_names_in_`, by which `jostle.evaluate` orders the columns of other tables.
        data: A pair (inputs, labels), a `Dataset` or a `DataLoader`, as for `jostle.evaluate`.
            A table's columns of True and False stay 0 or 1.
        eps: The radius, in the inputs' units.
        out: A folder for the checkpoints. The same call goes on from the weights in it, which
            replace the model's own.
        attack: Any jostle attack. By default `pgd(steps=10)`. `fast_fgsm()` takes one step.
        norm: "Linf", "L2" or "L1".
        bounds: The range of valid input values.
        mean: Subtracted from the raw inputs before the model sees them, per channel.
        std: What the inputs are then divided by.
        epochs: Passes over the data.
        batch_size: Over all ranks together.
        lr: The peak learning rate of SGD with momentum.
        weight_decay: SGD's.
        augment: By default "crop-flip" for RGB images, "crop" for other images, and else "none".
        held_out: Samples kept aside to select the best epoch. By default a tenth, up to 1000.
        bfloat16: Run the model under autocast, in the attack and in the update.
        seed: Decides the order, the augmentation, dropout and the attack's random starts.
        trades: Train by TRADES with this β, which is often 6, and with the steps of `attack`.
        ema: Score and keep a moving average of the weights, with this decay for each step.
        distributed: Share each batch among the default process group, which may use NCCL. Every
            rank must call.
        progress: Show progress on standard error.

    Returns:
        Each epoch's loss and held-out accuracies, and any warnings. If its `gives_one_answer` is
        true, the training failed.

    Raises:
        InputError: The arguments cannot be used. The message names the cause and the cure.
    """
    attack = pgd(steps=10) if attack is None else attack
    given = locals()
    recipe = Recipe(**{field.name: given[field.name] for field in fields(Recipe)})
    ranks = Ranks.of_default_group() if distributed else Ranks()
    with torch.inference_mode(False), Progress(progress and ranks.leads) as shown:
        samples = as_samples(data, accepted_by(model))
        return Session(model, samples, recipe, out, ranks, shown).run()
