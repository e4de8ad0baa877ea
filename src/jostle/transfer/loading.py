"""Load a model by name, so that it takes the pixels that all models of a transfer share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from jostle.errors import InputError
from jostle.loading import LoadedModel, load_model
from jostle.transfer.adapted import Adapted


def load_adapted(spec: str) -> LoadedModel:
    """Load MODEL or MODEL=CHECKPOINT. A hub model then scales images to its own size."""
    before, colon, rest = spec.partition(":")
    name, equals, checkpoint = rest.partition("=")
    loaded = load_model(before + colon + name, Path(checkpoint) if equals else None)
    if loaded.prepare is None:
        return loaded
    prepared = loaded.prepare(Image.new("RGB", (256, 256)))
    return replace(loaded, model=Adapted(loaded.model, size=(prepared.height, prepared.width)))


def check_class_order(class_names: Mapping[str, Sequence[str] | None]) -> None:
    """Refuse models that have the same classes in different orders."""
    named = [(spec, list(names)) for spec, names in class_names.items() if names]
    for spec, names in named[1:]:
        if names != named[0][1] and sorted(names) == sorted(named[0][1]):
            raise InputError(
                f"{spec} numbers its classes in another order than {named[0][0]}. Name a function "
                "that returns it with its outputs reordered."
            )
