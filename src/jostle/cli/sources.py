"""Load the model and the data that a command names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jostle.data.loading import load_data
from jostle.data.samples import Samples, Tensors
from jostle.data.subset import limit
from jostle.errors import InputError
from jostle.loading import load_model
from jostle.loading.hubs import HUBS
from jostle.models.classifier import Model
from jostle.models.context import usable_device
from jostle.models.door import open_model


@dataclass(frozen=True)
class Loaded:
    model: Model
    data: Samples
    device: torch.device


def load_sources(
    sources: dict[str, Any], bounds: tuple[float, float], device: str | None, local_rank: int = 0
) -> Loaded:
    """`sources` has the entries model, checkpoint, data and data_options, as a run stores them."""
    loaded = load_model(sources["model"], sources["checkpoint"])
    place = device_for(loaded.model, device, local_rank)
    model = moved(loaded.model, place)

    def count_outputs(x: Tensor) -> int:
        with open_model(model, Tensors(x, [0] * len(x)), device=place) as classifier:
            return classifier.classes

    options = dict(sources["data_options"])
    count = options.pop("limit", None)
    data = load_data(
        sources["data"],
        prepare=loaded.prepare,
        class_names=loaded.class_names,
        synsets=loaded.synsets,
        bounds=bounds,
        count_outputs=count_outputs,
        **options,
    )
    return Loaded(model, data if count is None else limit(data, count), place)


def check_hub_flags(spec: str, mean: Any, std: Any, bounds: Sequence[float]) -> None:
    if spec.partition(":")[0] in HUBS and (mean or std or tuple(bounds) != (0, 1)):
        raise InputError(
            "A hub model normalises its own inputs and takes them in [0, 1]. Leave out --mean, "
            "--std and --bounds."
        )


def moved(model: Model, device: torch.device) -> Model:
    return model.to(device) if isinstance(model, nn.Module) else model


def load_mask(path: Path) -> Tensor:
    try:
        return torch.from_numpy(np.load(path, allow_pickle=False))
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"Cannot read {path} as a mask ({error}). Save an array of 0 and 1 with numpy.save."
        ) from None


def device_for(model: Model, device: str | None, local_rank: int) -> torch.device:
    """A GPU if there is one, unless the model is a plain function, which cannot be moved."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() and isinstance(model, nn.Module) else "cpu"
    if device == "cuda" and torch.cuda.is_available():
        device = f"cuda:{local_rank % torch.cuda.device_count()}"
    return usable_device(device)
