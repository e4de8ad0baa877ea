"""Load the models and the data that a command names."""

import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from jostle.data.loading import load_data
from jostle.data.question import of_classes
from jostle.data.samples import Samples, Tensors
from jostle.data.subset import limit
from jostle.devices import HOST
from jostle.errors import InputError, require_count
from jostle.loading import LoadedModel, load_model
from jostle.loading.hubs import HUBS
from jostle.models.classifier import Model
from jostle.models.context import usable_device
from jostle.models.opening import open_model

_log = logging.getLogger("jostle")


@dataclass(frozen=True)
class Loaded:
    models: Sequence[Model]
    data: Samples
    total: int
    """The number of samples before --limit."""
    device: torch.device

    @property
    def model(self) -> Model:
        return self.models[0]


def load_sources(
    sources: Mapping[str, Any],
    bounds: tuple[float, float],
    device: str | None,
    batch_size: int | None = None,
    models: Iterable[LoadedModel] = (),
) -> Loaded:
    """`sources` has the entries model, checkpoint, data and data_options, as a run stores them.

    `models` stands in for the first two. It is read once the device is the current one, so it
    should build them on demand. The data is prepared for the first model.
    """
    if batch_size is not None:
        require_count("batch_size", batch_size)
    wanted = take_device(device)
    models = list(models) or [load_model(sources["model"], sources["checkpoint"])]
    placed = [moved(one.model, wanted) for one in models]
    place = wanted if device or isinstance(placed[0], nn.Module) else HOST  # a function stays
    named = next((one for one in models if one.class_names), models[0])

    def count_outputs(x: Tensor) -> int:
        samples = Tensors(x, [0] * len(x))
        with open_model(placed[0], samples, batch_size=batch_size, device=place) as classifier:
            return classifier.classes

    options = dict(sources["data_options"])
    count, classes = options.pop("limit", None), options.pop("source_classes", None)
    data = load_data(
        sources["data"],
        prepare=models[0].prepare,
        class_names=named.class_names,
        synsets=named.synsets,
        bounds=bounds,
        count_outputs=count_outputs,
        **options,
    )
    if data.label_column and not options.get("label_column"):
        print(f"The labels are read from the column {data.label_column!r}.", file=sys.stderr)
    chosen = of_classes(data, classes) if classes else data
    return Loaded(placed, chosen if count is None else limit(chosen, count), len(data), place)


def check_hub_flags(spec: str, mean: Any, std: Any, bounds: Sequence[float]) -> None:
    if spec.partition(":")[0] in HUBS and (mean or std or tuple(bounds) != (0, 1)):
        raise InputError(
            "A hub model normalises its own inputs and takes them in [0, 1]. Leave out --mean, "
            "--std and --bounds."
        )


def moved(model: Model, device: torch.device) -> Model:
    return model.to(device) if isinstance(model, nn.Module) else model


def take_device(name: str | None) -> torch.device:
    """By default a GPU. Call this before a model is built, since it may call `.cuda()`."""
    if name is not None:
        return _taken(name)
    # This also counts GPUs whose driver PyTorch refuses, unlike `is_available`.
    if torch.cuda.device_count():
        try:
            return _taken("cuda")
        except InputError as error:
            _log.warning("jostle: Running on the CPU. %s", error)
    return HOST


def _taken(name: str) -> torch.device:
    if name == "cuda" and (count := torch.cuda.device_count()):
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % count}"
    device = usable_device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
