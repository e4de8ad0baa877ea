"""Load the models, the data and the attacks that a command names."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.cli.criterion import load_criterion
from jostle.cli.exits import tell
from jostle.cli.options import DataFlags, ModelFlags
from jostle.cli.values import Range
from jostle.criteria import ConfidentMistake, Criterion, TopK
from jostle.data.loading import load_data
from jostle.data.question import of_classes
from jostle.data.samples import Samples, Tensors
from jostle.data.subset import limit
from jostle.data.tensor_files import read_array
from jostle.devices import HOST
from jostle.errors import InputError, require_count
from jostle.evaluation.own_attacks import read_attacks
from jostle.loading import LoadedModel, load_model
from jostle.loading.hubs import HUBS
from jostle.loading.user_code import load_function
from jostle.models.black_box import BlackBox, as_module
from jostle.models.classifier import Model
from jostle.models.context import usable_device
from jostle.models.opening import open_model

_log = logging.getLogger("jostle")


@dataclass(frozen=True)
class Loaded:
    """Models on their `device`, and the `data` that the flags chose of the `whole` at `path`."""

    models: Sequence[Model]
    data: Samples
    whole: Samples
    path: Path
    device: torch.device
    criterion: Criterion | None

    @property
    def model(self) -> Model:
        return self.models[0]

    def array(self, file: Path, meaning: str, axis: int = 0) -> Tensor:
        """Read an array. If it has a row for each sample along `axis`, keep those of `data`."""
        array, chosen = read_array(file, meaning), self.data.origin
        by_sample = array.shape[axis : axis + 1] == (len(self.whole),)
        if chosen is None or not by_sample or array.shape[axis:] == self.data.shape[1:]:
            return array
        return array.index_select(axis, chosen)

    def files(self) -> Iterator[Path]:
        """List the inputs that only loading reveals: a list's images, and imported code."""
        if self.path.is_file():
            yield from (self.path.parent / name for name in self.whole.names or ())
        for module in list(sys.modules.values()):
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
                yield Path(file)


def to_store(
    model: ModelFlags,
    data: DataFlags,
    source_classes: Sequence[str] | None,
    attacks: Sequence[str] | None,
    examples: Path | None,
    criterion: str | None,
) -> dict[str, object]:
    """Describe a run's inputs as its folder stores them, to be found again from anywhere."""
    reading = vars(data) | {"classes": _absolute(data.classes), "source_classes": source_classes}
    del reading["data"]
    brought = {
        "attack_specs": _located(*attacks or ()),
        "examples_file": _absolute(examples),
        "criterion": criterion and _located(criterion)[0],
    }
    return {
        "model": _located(model.model)[0],
        "checkpoint": _absolute(model.checkpoint),
        "data": _absolute(data.data),
        "data_options": {name: value for name, value in reading.items() if value is not None},
        **{name: value for name, value in brought.items() if value},
        "command": ["jostle", *sys.argv[1:]],
    }


def _absolute(path: Path | None) -> str | None:
    return None if path is None else str(path.expanduser().resolve())


def _located(*specs: str) -> list[str]:
    """Give each model or attack once, and by its file's absolute path."""
    located = []
    for spec in specs:
        file, _, name = spec.rpartition(":")
        located.append(f"{_absolute(Path(file))}:{name}" if file.endswith(".py") else spec)
    return list(dict.fromkeys(located))


def load_sources(
    sources: Mapping[str, Any], bounds: Range, device: str | None, batch_size: int | None = None
) -> Loaded:
    """Load the model and the data that `to_store` described, in this or an earlier release."""
    reading = dict(sources.get("data_options", {}))
    classes = reading.pop("source_classes", None)
    data = DataFlags(Path(sources["data"]), **reading)
    model = sources["model"], sources.get("checkpoint")
    question = classes, sources.get("criterion")
    return load(lambda: [load_model(*model)], data, bounds, device, batch_size, *question)


def load(
    build: Callable[[], Sequence[LoadedModel]],
    data: DataFlags,
    bounds: Range,
    device: str | None,
    batch_size: int | None,
    source_classes: Sequence[str] | None = None,
    criterion_text: str | None = None,
) -> Loaded:
    """Build the models once the device is the current one, and read the data for the first."""
    if batch_size is not None:
        require_count("batch_size", batch_size)
    wanted = take_device(device)
    models = build()
    criterion = load_criterion(criterion_text)
    if criterion and source_classes:
        raise InputError("--source-classes needs classes, and under --criterion there are none.")
    placed = [moved(as_module(one.model, criterion is not None), wanted) for one in models]
    in_pytorch = isinstance(placed[0], nn.Module) and not isinstance(placed[0], BlackBox)
    place = wanted if device or in_pytorch else HOST
    named = next((one for one in models if one.class_names), models[0])

    def count_outputs(x: Tensor) -> int:
        samples = Tensors(x, [0] * len(x))
        with open_model(placed[0], samples, batch_size=batch_size, device=place) as classifier:
            return classifier.classes

    any_labels = criterion is not None and not isinstance(criterion, TopK | ConfidentMistake)
    reading = bounds, None if any_labels else count_outputs, any_labels
    whole = read_data(data, replace(named, prepare=models[0].prepare), *reading)
    if whole.label_column and not data.label_column:
        tell(f"The labels are read from the column {whole.label_column!r}.")
    chosen = of_classes(whole, source_classes) if source_classes else whole
    chosen = chosen if data.limit is None else limit(chosen, data.limit)
    return Loaded(placed, chosen, whole, data.data, place, criterion)


def read_data(
    data: DataFlags,
    model: LoadedModel,
    bounds: Range = (0, 1),
    count_outputs: Callable[[Tensor], int] | None = None,
    any_labels: bool = False,
) -> Samples:
    return load_data(
        data.data,
        prepare=model.prepare,
        class_names=model.class_names,
        synsets=model.synsets,
        size=data.size,
        resize=data.resize,
        channels=data.channels,
        classes=data.classes,
        layout=data.layout or "auto",
        label_column=data.label_column,
        ignore_columns=data.ignore_columns or (),
        bounds=bounds,
        count_outputs=count_outputs,
        labels_are_names=hasattr(model.model, "classes_"),
        any_labels=any_labels,
    )


def load_attacks(specs: Sequence[str] | None) -> dict[str, Any]:
    """Import the attacks of --attack, each under its name, with a number if that is taken."""
    attacks, names = {}, []
    for spec in _located(*specs or ()):
        source, _, name = spec.rpartition(":")
        if not source or not all(part.isidentifier() for part in name.split(".")):
            raise InputError(
                f"--attack takes file.py:name or module:name, such as jostle.attacks:pgd, not "
                f"{spec!r}. A file of examples goes in --examples."
            )
        names.append(name)
        key = name if names.count(name) == 1 else f"{name} {names.count(name)}"
        attacks[key] = load_function(source, name, "--attack")
        try:
            read_attacks({key: attacks[key]})
        except InputError as error:  # whose advice is for Python
            raise InputError(
                f"--attack {spec}: {error}\nTo set an attack's arguments, name a function of your "
                "own that takes none and returns the attack."
            ) from None
    return attacks


def check_hub_flags(spec: str, mean: object, std: object, bounds: Sequence[float]) -> None:
    if spec.partition(":")[0] in HUBS and (mean or std or tuple(bounds) != (0, 1)):
        raise InputError(
            "A hub model normalises its own inputs and takes them in [0, 1]. Leave out --mean, "
            "--std and --bounds."
        )


def moved(model: Model, device: torch.device) -> Model:
    return model.to(device) if isinstance(model, nn.Module) else model


def take_device(name: str | None) -> torch.device:
    """Make a device current, by default a GPU, for models that call `.cuda()` when built."""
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
