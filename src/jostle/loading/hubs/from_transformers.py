"""hf:OWNER/REPOSITORY and hf:FOLDER, for the image classifiers of transformers."""

import copy
from functools import partial
from typing import Any

import torch
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint
from jostle.loading.loaded import LoadedModel
from jostle.models.normalized import Normalized


def load(name: str, weights: Checkpoint | None) -> LoadedModel:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type == "timm_wrapper":
        raise InputError(f"{name} is a timm model. Name it as timm:{name}.")
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    model = _pretrained(name, config) if weights is None else _with_weights(config, weights)
    grey = getattr(config, "num_channels", 3) == 1
    names = [config.id2label[index] for index in range(config.num_labels)]
    bgr = not grey and _flips_channels(processor)
    kind, (mean, std) = _NormalizedBGR if bgr else Normalized, _mean_and_std(processor, grey)
    return LoadedModel(
        kind(model, mean, std).eval(),
        partial(_prepare, processor, grey, bgr),
        None if names[0] == "LABEL_0" else names,
        rebuild=lambda classes: kind(_untrained(model, classes), mean, std),
    )


class _NormalizedBGR(Normalized):
    """Takes RGB like any other model, also from arrays and --size, which skip the processor."""

    def forward(self, x: torch.Tensor) -> Any:
        return super().forward(x.flip(1))


def _untrained(model: Any, classes: int) -> Any:
    config = copy.deepcopy(model.config)
    config.num_labels = classes
    return type(model)(config).to(model.dtype)


def _pretrained(name: str, config: Any) -> Any:
    model, report = AutoModelForImageClassification.from_pretrained(
        name, config=config, trust_remote_code=False, output_loading_info=True
    )
    if report["missing_keys"]:
        raise InputError(
            f"{name} has no weights for {', '.join(sorted(report['missing_keys'])[:3])}, which "
            "would be random. Name a model that was trained for image classification."
        )
    return model


def _with_weights(config: Any, weights: Checkpoint) -> Any:
    """Load through from_pretrained, since the keys in transformers' files are not its modules'."""
    automatic: Any = AutoModelForImageClassification
    with torch.device("meta"):
        outline = automatic.from_config(config, trust_remote_code=False)
    weights = weights.matched_to(outline)
    config.num_labels = weights.classes_for(outline)
    model, report = type(outline).from_pretrained(
        None,
        config=config,
        state_dict=weights.state,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    weights.report(
        missing=report["missing_keys"],
        unexpected=report["unexpected_keys"],
        misshapen=[key for key, *_ in report["mismatched_keys"]],
    )
    return model


def _prepare(processor: Any, grey: bool, bgr: bool, image: Image.Image) -> Image.Image:
    pixels = _process(processor, image.convert("L") if grey else image, raw=True)
    pixels = pixels.flip(0) if bgr else pixels
    levels = pixels.round().clamp(0, 255).byte().permute(1, 2, 0).squeeze(2)
    return Image.fromarray(levels.numpy())


def _flips_channels(processor: Any) -> bool:
    """Try a red image, since some processors have an option for BGR and others always use it."""
    red = _process(processor, Image.new("RGB", (64, 64), "red"), raw=True)
    return int(red.flatten(1).sum(1).argmax()) == 2


def _mean_and_std(processor: Any, grey: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Try a black and a white image, since processors rescale and normalise in several ways."""
    black, white = (
        _process(processor, Image.new("L", (64, 64), level).convert("L" if grey else "RGB"))
        .double()
        .flatten(1)
        .median(1)
        .values
        for level in (0, 255)
    )
    return -black / (white - black), 1 / (white - black)


def _process(processor: Any, image: Image.Image, raw: bool = False) -> torch.Tensor:
    options = {"do_rescale": False, "do_normalize": False} if raw else {}
    if raw and getattr(processor, "include_top", False):  # EfficientNet's second normalisation
        options["include_top"] = False
    return processor(image, return_tensors="pt", **options)["pixel_values"][0].float()
