"""Samples from an array: which axis holds the channels, and what its numbers mean."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from jostle.data.levels import Bounds, spread
from jostle.data.samples import Samples
from jostle.data.source import Rows
from jostle.errors import InputError

LAYOUTS = ("auto", "channels-last", "as-stored")
_CHANNEL_COUNTS = (1, 3)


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
    if rows.dtype == np.uint8:
        return np.uint8
    if rows.dtype.kind != "f":
        raise InputError(
            f"The inputs are {rows.dtype}, whose scale is unknown. Save 0–255 images as uint8, and "
            "anything else as float32."
        )
    if rows.dtype.itemsize <= 4:
        return np.float32
    # Most float64 data is NumPy's default at work, but large values do need the digits.
    probe = rows[np.unique(np.linspace(0, rows.shape[0] - 1, 64, dtype=np.int64))]
    with np.errstate(over="ignore", invalid="ignore"):
        needs_digits = (np.abs(probe.astype(np.float32) - probe) > 1e-5).any()
    return np.float64 if needs_digits else np.float32
