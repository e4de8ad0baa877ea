"""torchvision:NAME and torchvision:NAME.WEIGHTS."""

from collections.abc import Callable, Iterable
from functools import partial

from torch import nn
from torchvision import models
from torchvision.transforms import CenterCrop, Compose, Resize

from jostle.errors import InputError, require_choice
from jostle.loading.checkpoints import Checkpoint, classes_of
from jostle.loading.loaded import LoadedModel
from jostle.models.normalized import Normalized


def load(name: str, weights: Checkpoint | None) -> LoadedModel:
    name, _, tag = name.lower().partition(".")
    if name not in models.list_models(models):
        raise InputError(
            f"torchvision has no image classifier {name!r}. Choose one from "
            "torchvision.models.list_models(torchvision.models), such as resnet50."
        )
    releases = models.get_model_weights(name).__members__
    tag = tag.upper() or "DEFAULT"
    require_choice(f"The weights of {name}", tag, releases)
    release = releases[tag]
    preset, names = release.transforms(), release.meta["categories"]
    if weights is None:
        model = models.get_model(name, weights=release)
        build = _builder(name, preset.crop_size[0], model.state_dict())
    else:
        build = _builder(name, preset.crop_size[0], weights.state)
        model = weights.fill(build)
        if classes_of(model) != len(names):
            names = None
    prepare = Compose(
        [Resize(preset.resize_size, preset.interpolation), CenterCrop(preset.crop_size[0])]
    )
    normalized = partial(Normalized, mean=preset.mean, std=preset.std)
    return LoadedModel(
        normalized(model).eval(),
        prepare,
        names,
        rebuild=lambda classes: normalized(build(num_classes=classes)),
    )


def _builder(name: str, size: int, keys: Iterable[str]) -> Callable[..., nn.Module]:
    """Build the architecture as torchvision does when it downloads the weights."""
    build = partial(models.get_model, name, weights=None)
    if name in ("googlenet", "inception_v3"):
        auxiliary = any("aux" in key.lower() for key in keys)
        return partial(build, transform_input=True, init_weights=False, aux_logits=auxiliary)
    return partial(build, image_size=size) if name.startswith("vit_") else build
