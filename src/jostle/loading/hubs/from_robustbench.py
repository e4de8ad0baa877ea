"""robustbench:NAME, or robustbench:DATASET/THREAT/NAME where the name alone is ambiguous."""

from pathlib import Path

import robustbench.data
import robustbench.model_zoo
import robustbench.utils
import torch
from torchvision.transforms import Compose

from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint
from jostle.loading.loaded import LoadedModel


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
        model = zoo[dataset][threat][model_id]["model"]()
        weights.load_into(model)
    # Its models hold their own normalisation, and every preprocessing ends in ToTensor.
    steps = robustbench.data.get_preprocessing(dataset, threat, model_id, None).transforms[:-1]
    return LoadedModel(model.eval(), Compose(steps) if steps else None)
