"""What each step trains on. It depends on the seed and the step alone, so a run can resume."""

from collections.abc import Iterator

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.data.subset import Subset
from jostle.runs.ranks import Ranks
from jostle.streams import Streams
from jostle.training.recipe import Recipe

_SHIFT_SHARE = 8  # crops move by up to an eighth of a side: 4 pixels of 32


def split(data: Samples, held_out: int) -> tuple[Samples, Samples]:
    """The samples to train on, and those held out, which are the same for every seed."""
    order = _shuffled(len(data), 0, "held out")
    kept, held = order[held_out:].sort().values, order[:held_out].sort().values
    return Subset(data, kept, "trained on"), Subset(data, held, "held out")


def rest_of_epoch(
    data: Samples, recipe: Recipe, ranks: Ranks, step: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """This rank's share of each batch, from `step` on. Samples that fill no batch are left out."""
    epoch, done = divmod(step, per_epoch := len(data) // recipe.batch_size)
    order = _shuffled(len(data), recipe.seed, f"order/{epoch}")
    for batch in order.split(recipe.batch_size)[done:per_epoch]:
        rows = batch.tensor_split(ranks.count)[ranks.index]
        x = data.inputs(rows)
        streams = Streams.of(recipe.seed, rows.to(x.device), f"augment/{epoch}")
        yield augmented(x, recipe.augment, streams), data.labels[rows]


def augmented(x: Tensor, augment: str | None, streams: Streams) -> Tensor:
    """Shift each image, and perhaps mirror it. Repeating the edge keeps it inside any bounds."""
    if augment == "none":
        return x
    down, across, mirror = streams.uniform(3).unbind(1)
    rows, columns = _shifted(x.shape[2], down), _shifted(x.shape[3], across)
    if augment == "crop-flip":
        columns = columns.flip(1).where(mirror[:, None] < 0.5, columns)
    x = x.gather(2, rows[:, None, :, None].expand_as(x))
    return x.gather(3, columns[:, None, None, :].expand_as(x))


def _shifted(side: int, draws: Tensor) -> Tensor:
    most = side // _SHIFT_SHARE
    shifts = (draws * (2 * most + 1)).long() - most
    return (torch.arange(side, device=draws.device) + shifts[:, None]).clamp(0, side - 1)


def _shuffled(count: int, seed: int, purpose: str) -> Tensor:
    return Streams.of(seed, torch.arange(count), purpose).keys.argsort()
