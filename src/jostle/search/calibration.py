"""Measure how far an attack moves the model's ReLUs, which sets how soft the search makes them."""

import torch
from torch import Tensor

from jostle.models.softening import ReluInputs, Swings, squared_moves, swings_from
from jostle.parts.losses import RivalMargin
from jostle.search.bench import Bench
from jostle.streams import Streams
from jostle.threat import Norm

SAMPLES = 8


def measure_swings(bench: Bench, samples: Tensor, batch_size: int) -> Swings | None:
    """From one step of attack on `samples`."""
    # Half batches, because each holds the activations of two passes.
    moves, radii = zip(
        *(_one_step(bench, batch) for batch in samples.split(max(1, batch_size // 2))), strict=True
    )
    return swings_from(moves, len(samples), float(torch.cat(radii).mean()))


def _one_step(bench: Bench, samples: Tensor) -> tuple[list[Tensor], Tensor]:
    reader, (x, labels) = bench.reader, bench.fetch(samples)
    region = bench.threat.around(x, samples)
    clean, attacked = ReluInputs(len(x)), ReluInputs(len(x))
    (reading,) = reader.read_each(
        region.center.view(x.shape), [lambda logits: RivalMargin()(logits, labels)], clean
    )
    if clean.seen:
        gradient = reading.gradient.flatten(1).nan_to_num(0, 0, 0)
        chance = Streams.of(0, samples.to(x.device), "calibration").signs(region.width)
        gradient = gradient.where(gradient.any(1, keepdim=True), chance)
        step = gradient.sign() if region.norm is Norm.LINF else Norm.L2.unit(gradient)
        reader.traced(region.project(region.center + region.radius * step).view(x.shape), attacked)
    return squared_moves(clean, attacked), region.radius.mean(1)
