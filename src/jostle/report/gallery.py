"""A few examples: as pictures where the inputs are images, and else as the features that moved."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from jostle.data.samples import Samples
from jostle.report import wording
from jostle.report.folders import short_path
from jostle.report.tables import Table, Value
from jostle.results.measurement import Measurement

_EXAMPLES = 6
_FEATURES = 8
_LONGEST_SIDE = 256
_SHORTEST_SIDE = 4  # anything thinner is a table or a signal
_CHANNELS = (1, 3)


@dataclass(frozen=True)
class ShownExample:
    index: int
    name: str | None
    pictures: dict[str, str]
    """PNG files as data URIs, by their captions. Inputs that are no images have `features`."""
    features: Table | None


def shown_examples(result: Measurement, data: Samples) -> list[ShownExample]:
    """Take examples evenly from the broken samples, so that none is picked for its looks."""
    broken = [index for index, verdict in enumerate(result.verdicts) if verdict == "broken"]
    count = min(_EXAMPLES, len(broken))
    return [_shown(result, data, broken[i * len(broken) // count]) for i in range(count)]


def _shown(result: Measurement, data: Samples, index: int) -> ShownExample:
    row = torch.tensor([index])
    clean = data.inputs(row)[0].cpu().double()
    adversarial = result._examples.of(row).cpu().double().reshape(clean.shape)
    pictures = _pictures(clean, adversarial, wording.bounds(result.settings))
    features = None if pictures else _most_changed(clean, adversarial, data.feature_names)
    name = None if data.names is None else short_path(data.names[index])
    return ShownExample(index, name, pictures, features)


def _pictures(clean: Tensor, adversarial: Tensor, bounds: tuple[float, float]) -> dict[str, str]:
    pair = _channels_last(torch.stack([clean, adversarial]))
    if pair is None:
        return {}
    low, high = bounds if math.isfinite(bounds[1] - bounds[0]) else map(float, pair.aminmax())
    before, after = (pair - low) / (high - low or 1)
    gain = 0.5 / (float((after - before).abs().max()) or 0.5)
    change = f"change × {float(f'{gain:.2g}'):g}"
    shown = {"clean": before, change: 0.5 + gain * (after - before), "adversarial": after}
    return {caption: _png(values) for caption, values in shown.items()}


def _channels_last(images: Tensor) -> Tensor | None:
    """N × H × W × C, or None if these are not images."""
    if images.ndim == 3:
        images = images[:, None]
    if images.ndim != 4:
        return None
    if images.shape[1] in _CHANNELS:
        images = images.movedim(1, -1)
    _, height, width, channels = images.shape
    return images if channels in _CHANNELS and min(height, width) >= _SHORTEST_SIDE else None


def _png(values: Tensor) -> str:
    levels = (values * 255).round().clamp(0, 255).to(torch.uint8)
    image, file = Image.fromarray(levels.squeeze(-1).numpy()), io.BytesIO()
    # Averaging neighbours would turn a perturbation into flat grey.
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    image.save(file, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _most_changed(clean: Tensor, adversarial: Tensor, names: Sequence[str] | None) -> Table:
    change = (adversarial - clean).abs().flatten()
    changed, rows = int(change.count_nonzero()), []
    for position in change.argsort(descending=True, stable=True)[: min(changed, _FEATURES)]:
        place = np.unravel_index(int(position), clean.shape)
        before, after = float(clean[place]), float(adversarial[place])
        name = names[int(place[0])] if names else ", ".join(map(str, place))
        rows.append((name, _value(before), _value(after - before, "+"), _value(after)))
    others = changed - len(rows)
    note = f"{wording.counted(others, 'more feature')} changed." if others else ""
    return Table("", ["feature", "clean", "change", "adversarial"], rows, note)


def _value(number: float, sign: str = "") -> Value:
    """Show four digits or more, so that an income or a year keeps all of its own."""
    return Value(number, spec=sign + (".0f" if 1e3 <= abs(number) < 1e12 else ".4g"))
