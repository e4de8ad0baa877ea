"""Load the models, the data and the attacks that a command names."""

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
from jostle.cli.options import DataFlags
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


@dataclass(frozen=True)
class Loaded:
    """A model on its `device`, and the `data` that the flags chose of the `whole` at `path`."""

    model: Model
    data: Samples
    whole: Samples
    path: Path
    device: torch.device
    criterion: Criterion | None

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


def load_sources(
    sources: Mapping[str, Any], bounds: Range, device: str | None, batch_size: int | None = None
) -> Loaded:
    """Load the model, the data and the criterion from the `sources` that a run folder stores."""
    reading = dict(sources.get("data_options", {}))
    classes = reading.pop("source_classes", None)
    place = take_device(device)
    given = load_model(sources["model"], sources.get("checkpoint"))
    criterion = load_criterion(sources["criterion"]) if sources.get("criterion") else None
    data = DataFlags(Path(sources["data"]), **reading)
    place = place if device else usual_place(given.model, place)
    return load(given, data, bounds, place, batch_size, criterion, classes)


def load(
    given: LoadedModel,
    data: DataFlags,
    bounds: Range,
    device: torch.device,
    batch_size: int | None,
    criterion: Criterion | None = None,
    source_classes: Sequence[str] | None = None,
) -> Loaded:
    """Move a model to `device`, and read the data that the flags choose for it."""
    if batch_size is not None:
        require_count("batch_size", batch_size)
    if criterion and source_classes:
        raise InputError("--source-classes needs classes, and under --criterion there are none.")
    model = moved(as_module(given.model, criterion is not None), device)

    def count_outputs(x: Tensor) -> int:
        samples = Tensors(x, [0] * len(x))
        with open_model(model, samples, batch_size=batch_size, device=device) as classifier:
            return classifier.classes

    any_labels = criterion is not None and not isinstance(criterion, TopK | ConfidentMistake)
    whole = read_data(data, given, bounds, None if any_labels else count_outputs, any_labels)
    if whole.label_column and not data.label_column:
        tell(f"The labels are read from the column {whole.label_column!r}.")
    chosen = of_classes(whole, source_classes) if source_classes else whole
    chosen = chosen if data.limit is None else limit(chosen, data.limit)
    return Loaded(model, chosen, whole, data.data, device, criterion)


def read_data(
    data: DataFlags,
    model: LoadedModel,
    bounds: Range,
    count_outputs: Callable[[Tensor], int] | None = None,
    any_labels: bool = False,
) -> Samples:
    """Read all of the data, whatever its --limit."""
    reading = replace(data, limit=None)
    flags = {name: value for name, value in vars(reading).items() if value is not None}
    return load_data(
        flags.pop("data"),
        prepare=model.prepare,
        class_names=model.class_names,
        synsets=model.synsets,
        bounds=bounds,
        count_outputs=count_outputs,
        labels_are_names=hasattr(model.model, "classes_"),
        any_labels=any_labels,
        **flags,
    )


def load_attacks(specs: Sequence[str]) -> dict[str, Any]:
    """Import the attacks of --attack, each under its name, with a number if that is taken."""
    attacks, names = {}, []
    for spec in specs:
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
            "A hub model normalises its own inputs and takes them in [0, 1]. Leave out any "
            "--mean, --std and --bounds."
        )


def moved(model: Model, device: torch.device) -> Model:
    return model.to(device) if isinstance(model, nn.Module) else model


def usual_place(model: Model, device: torch.device) -> torch.device:
    """Where a model's inputs go without --device. Only a PyTorch module follows to a GPU."""
    return device if isinstance(model, nn.Module) and not isinstance(model, BlackBox) else HOST


def take_device(name: str | None) -> torch.device:
    """Make a device current, by default a GPU. Call it before a model is built with `.cuda()`."""
    count = torch.cuda.device_count()  # unlike `is_available`, it counts GPUs with a bad driver
    wanted = name or ("cuda" if count else "cpu")
    if wanted == "cuda" and count:
        wanted = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % count}"
    try:
        device = usable_device(wanted)
    except InputError as error:
        if name:
            raise
        tell(f"jostle: Running on the CPU. {error}")
        return HOST
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
