"""Turn the text of --model into a model."""

from dataclasses import replace
from pathlib import Path

from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint
from jostle.loading.hubs import HUBS, load_from_hub
from jostle.loading.loaded import LoadedModel
from jostle.loading.user_code import load_from_code
from jostle.models.black_box import class_names

__all__ = ["LoadedModel", "load_model"]


def load_model(spec: str, checkpoint: str | Path | None = None) -> LoadedModel:
    """Load module:function, file.py:function, or a hub's prefix and a name there."""
    prefix, _, name = spec.partition(":")
    source, _, function = spec.rpartition(":")
    if not source or not function or not (prefix in HUBS or _is_dotted_name(function)):
        raise InputError(
            f"{spec!r} does not name a model. Write file.py:function, module:function, or a name "
            f"after one of {', '.join(f'{hub}:' for hub in HUBS)} (e.g. timm:resnet18). A file of "
            "weights goes in --checkpoint, with its architecture in --model."
        )
    prefer = ("last", "state_dict") if prefix == "robustbench" else ()  # as its own loader does
    weights = None if checkpoint is None else Checkpoint.read(Path(checkpoint).expanduser(), prefer)
    if prefix in HUBS:
        loaded = load_from_hub(prefix, name, weights)
    else:
        loaded = LoadedModel(load_from_code(source, function, weights))
    classes = None if weights is None else weights.names.get("classes")
    return replace(loaded, class_names=classes or loaded.class_names or class_names(loaded.model))


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))
