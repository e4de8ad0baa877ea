"""Load several models, and one data set that all of them take."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from jostle.cli.sources import device_for, moved
from jostle.data.loading import load_data
from jostle.data.samples import Samples, Tensors
from jostle.data.subset import limit
from jostle.errors import InputError
from jostle.models.classifier import Model
from jostle.models.door import open_model
from jostle.transfer.loading import check_class_order, load_adapted


def load_together(
    specs: Sequence[str],
    data: Path,
    options: Mapping[str, Any],
    bounds: tuple[float, float],
    device: str | None,
) -> tuple[dict[str, Model], Samples]:
    """The data is prepared for the first model. A hub model scales it to its own size."""
    loaded = {spec: load_adapted(spec) for spec in specs}
    if bounds != (0, 1) and any(one.prepare for one in loaded.values()):
        raise InputError("A hub model takes its inputs in [0, 1]. Leave out --bounds.")
    check_class_order({spec: one.class_names for spec, one in loaded.items()})
    models = {
        spec: moved(one.model, device_for(one.model, device, 0)) for spec, one in loaded.items()
    }
    first, options = loaded[specs[0]], dict(options)
    named = next((one for one in loaded.values() if one.class_names), first)

    def count_outputs(x: Tensor) -> int:
        with open_model(models[specs[0]], Tensors(x, [0] * len(x))) as classifier:
            return classifier.classes

    count = options.pop("limit", None)
    samples = load_data(
        data,
        prepare=first.prepare,
        class_names=named.class_names,
        synsets=named.synsets,
        bounds=bounds,
        count_outputs=count_outputs,
        **options,
    )
    return models, samples if count is None else limit(samples, count)
