"""timm:NAME, timm:OWNER/REPOSITORY and timm:FOLDER."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform
from torchvision.transforms import Compose, Grayscale

from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint
from jostle.loading.loaded import LoadedModel
from jostle.models.normalized import Normalized


def load(name: str, weights: Checkpoint | None) -> LoadedModel:
    if (Path(name) / "config.json").is_file():
        name = f"local-dir:{name}"
    elif "/" in name and ":" not in name:
        name = f"hf-hub:{name}"
    model: Any
    if weights is None:
        model = timm.create_model(name, pretrained=True)
    else:
        model = weights.fill(partial(timm.create_model, name))
    if model.num_classes == 0:
        raise InputError(f"{name} gives features, not classes. Name a model with a classifier.")
    config = resolve_model_data_config(model)
    # Without normalisation, the last step only turns the image into a tensor.
    steps = create_transform(**config, normalize=False).transforms[:-1]
    if config["input_size"][0] == 1:
        steps.append(Grayscale())
    normalized = partial(Normalized, mean=config["mean"], std=config["std"])
    return LoadedModel(
        normalized(model).eval(),
        Compose(steps),
        *_names_and_synsets(model),
        rebuild=lambda classes: normalized(timm.create_model(name, num_classes=classes)),
    )


def _names_and_synsets(model: Any) -> tuple[list[str] | None, list[str] | None]:
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, list) and len(names) == model.num_classes:
        return names, None
    subset = infer_imagenet_subset(model)
    if subset is None:
        return None, None
    info: Any = ImageNetInfo(subset)
    return list(info.label_descriptions()), list(info.label_names())
