"""Samples from an array: which axis holds the channels, and what its numbers mean."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from jostle.data.disk import Rows
from jostle.data.samples import Samples
from jostle.errors import InputError

Bounds = tuple[float, float]
LAYOUTS = ("auto", "channels-last", "as-stored")
_CHANNEL_COUNTS = (1, 3)
_CURE = "Save features as x.astype('float32'), and flattened images as x / 255."


def spread(levels: Tensor, bounds: Bounds) -> Tensor:
    """Spread the 256 levels of a byte over the bounds, or over [0, 1] if one is infinite."""
    if bounds == (0, 1) or not torch.tensor(bounds).isfinite().all():
        return levels.float() / 255
    low, high = bounds
    return (levels.double() * (high - low) / 255 + low).float()


class Arrays(Samples):
    def __init__(self, rows: Rows, layout: str, bounds: Bounds) -> None:
        if len(rows.shape) < 2:
            raise InputError(
                f"The inputs have shape {rows.shape}. Save them with samples along the first axis "
                "and features after it."
            )
        self._rows, self._bounds = rows, bounds
        self.dtype = _working_type(rows)
        self._layout = _guess_layout(rows) if layout == "auto" else layout
        self.shape = (rows.shape[0], *self._stored(torch.tensor([0])).shape[1:])
        if self.dtype == np.uint8 and len(self.shape) == 2 and bounds != (0, 255):
            if not _could_be_images(rows):
                raise InputError(f"The inputs are a uint8 table, whose scale is unknown. {_CURE}")
            message = f"The rows of uint8 were taken for flattened images, and scaled. {_CURE}"
            self.notices = [("scaled-rows", message)]

    def inputs(self, index: Tensor) -> Tensor:
        stored = self._stored(index)
        return spread(stored, self._bounds) if self.dtype == np.uint8 else stored

    @property
    def holds_images(self) -> bool:
        return len(self.shape) == 4 and self.shape[1] in _CHANNEL_COUNTS

    def image(self, position: int) -> Image.Image:
        pixels = self._stored(torch.tensor([position]))[0]
        return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())

    def _stored(self, index: Tensor) -> Tensor:
        rows = torch.from_numpy(np.ascontiguousarray(self._rows[index.cpu().numpy()], self.dtype))
        if self._layout == "channels-last":
            return rows.movedim(-1, 1).clone(memory_format=torch.contiguous_format)
        return rows[:, None] if self._layout == "grey" else rows


def _guess_layout(rows: Rows) -> str:
    shape = rows.shape
    if len(shape) == 3 and (rows.dtype == np.uint8 or shape[1] == shape[2]):
        return "grey"
    if len(shape) != 4 or shape[3] not in _CHANNEL_COUNTS:
        return "as-stored"
    if shape[1] in _CHANNEL_COUNTS:
        raise InputError(
            f"Inputs of shape {shape} could have their channels first or last. Pass "
            "--layout as-stored or --layout channels-last."
        )
    return "channels-last"


def _working_type(rows: Rows) -> type[np.generic]:
    """Choose uint8 for pixels, which are scaled, and otherwise a float that keeps the values."""
    if rows.dtype == np.uint8:
        return np.float32 if all(block.max() <= 1 for block in _blocks(rows)) else np.uint8
    if rows.dtype.kind != "f":
        raise InputError(
            f"The inputs are {rows.dtype}, whose scale is unknown. Save 0–255 images as uint8, and "
            "anything else as float32."
        )
    if rows.dtype.itemsize <= 4:
        return np.float32
    # Most float64 data is NumPy's default at work, but large values do need the digits.
    with np.errstate(over="ignore", invalid="ignore"):
        errors = (np.abs(block.astype(np.float32) - block) for block in _blocks(rows))
        return np.float64 if any((error > 1e-5).any() for error in errors) else np.float32


def _could_be_images(rows: Rows) -> bool:
    """Tell whether flat rows reach 255, and are as long as square images of at least 16 × 16."""
    sides = (math.sqrt(rows.shape[1] / channels) for channels in _CHANNEL_COUNTS)
    is_square = any(side >= 16 and side.is_integer() for side in sides)
    return is_square and any(block.max() == 255 for block in _blocks(rows))


def _blocks(rows: Rows) -> Iterator[NDArray[Any]]:
    """Yield all rows, about a million values at a time."""
    count, step = rows.shape[0], 1 + 2**20 // (1 + math.prod(rows.shape[1:]))
    for start in range(0, count, step):
        yield rows[np.arange(start, min(start + step, count))]
