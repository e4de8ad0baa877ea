"""robustbench:NAME, or robustbench:DATASET/THREAT/NAME where the name alone is ambiguous."""

import re
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import timm
import torch
from torch import nn
from torchvision.models import resnet50
from torchvision.transforms import Compose

from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint
from jostle.loading.loaded import LoadedModel

# Its authors' files lack the constants that its classes add, and a few hold what training needed.
_NORMALIZATION = ("mu", "sigma", "mean", "std")
_TRAINING_ONLY = re.compile(r"^model_preact_hl|\.scores$")


def _import_without_benchmark() -> Any:
    """`robustbench.eval` needs the original AutoAttack, which pip lacks. The zoo needs neither."""
    if "robustbench" not in sys.modules:
        sys.modules["robustbench.eval"] = SimpleNamespace(benchmark=None)  # type: ignore[assignment]
        try:
            vars(import_module("robustbench")).pop("benchmark", None)
        finally:
            del sys.modules["robustbench.eval"]
    return import_module("robustbench")


robustbench = _import_without_benchmark()


def load(name: str, weights: Checkpoint | None) -> LoadedModel:
    zoo = robustbench.model_zoo.model_dicts
    matches = {
        f"{dataset.value}/{threat.value}/{model_id}": (dataset, threat, model_id)
        for dataset, threats in zoo.items()
        for threat, entries in threats.items()
        for model_id in entries
        if f"/{dataset.value}/{threat.value}/{model_id}".lower().endswith(f"/{name.lower()}")
    }
    if not matches:
        raise InputError(
            f"RobustBench has no model {name!r}. Give an id from its model zoo, as in "
            "robustbench:cifar10/Linf/Carmon2019Unlabeled."
        )
    if len(matches) > 1:
        choices = ", ".join(f"robustbench:{match}" for match in matches)
        raise InputError(f"RobustBench has several models {name!r}. Write one of {choices}.")
    [(dataset, threat, model_id)] = matches.values()
    if weights is None:
        cache = Path(torch.hub.get_dir()) / "robustbench"
        model = robustbench.utils.load_model(model_id, cache, dataset, threat)
    else:
        model = _architecture(dataset, threat, model_id)
        _fill(model, weights)
    # Its models hold their own normalisation, and every preprocessing ends in ToTensor.
    steps = robustbench.data.get_preprocessing(dataset, threat, model_id, None).transforms[:-1]
    return LoadedModel(model.eval(), Compose(steps) if steps else None)


def _architecture(dataset: Any, threat: Any, model_id: str) -> nn.Module:
    """Build an entry without weights. Two kinds would download them if the zoo built them."""
    timm_name = f"{model_id}_{dataset.value}_{threat.value}".lower().replace("-", "_")
    if timm.is_model(timm_name):
        return timm.create_model(timm_name, num_classes=robustbench.utils.DATASET_CLASSES[dataset])
    if model_id == "Standard_R50":
        imagenet = robustbench.model_zoo.imagenet
        return imagenet.normalize_model(resnet50(), imagenet.mu, imagenet.sigma)
    return robustbench.model_zoo.model_dicts[dataset][threat][model_id]["model"]()


def _fill(model: nn.Module, weights: Checkpoint) -> None:
    """Load a state dict of the whole model, or a file as RobustBench downloads it."""
    wrapped = [name for name, _ in model.named_children()] == ["normalize", "model"]
    if wrapped and not any(key.endswith("normalize.mean") for key in weights.state):
        model = model.get_submodule("model")
    own, buffers = model.state_dict(), dict(model.named_buffers())
    given = (weights := weights.matched_to(model)).state
    # Files for timm's models, such as Swin, may have the layout of an older timm.
    update = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    if update and given.keys() != own.keys():
        given = update(given, model)
    constants = {k: own[k] for k in own if k in buffers and k.split(".")[-1] in _NORMALIZATION}
    needed = {k: v for k, v in given.items() if k in own or not _TRAINING_ONLY.search(k)}
    replace(weights, state=constants | needed).load_into(model)
