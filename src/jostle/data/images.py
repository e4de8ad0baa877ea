"""Samples from images, each decoded and resized once."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from jostle.data.arrays import Arrays, Bounds, spread
from jostle.data.disk import RowCache
from jostle.data.pictures import Prepare
from jostle.data.samples import Samples
from jostle.errors import InputError, require_within
from jostle.limits import MOST

_PROBES = 16


class Images(Samples):
    """Images that `image_at` gives in mode L or RGB. By default a grey set has one channel."""

    def __init__(
        self,
        count: int,
        image_at: Callable[[int], Image.Image],
        names: Sequence[str] | None,
        prepare: Prepare | None,
        channels: int | None,
        bounds: Bounds,
    ) -> None:
        self.names = names
        self._image_at, self._prepare, self._bounds = image_at, prepare, bounds
        self._probes = np.unique(np.linspace(0, count - 1, _PROBES, dtype=int)).tolist()
        self._seems_grey = channels is None and all(image_at(i).mode == "L" for i in self._probes)
        self._mode = "L" if channels == 1 or self._seems_grey else "RGB"
        self.shape = (count, *self._pixels(0).shape)
        self._rows = RowCache(self.shape[1:], torch.uint8)

    def inputs(self, index: Tensor) -> Tensor:
        for position in self._rows.missing(index):
            pixels = self._pixels(position)
            if pixels.shape != self.shape[1:]:
                raise InputError(
                    f"{self._name(position)} is {pixels.shape[2]}×{pixels.shape[1]} pixels, but "
                    f"{self._name(0)} is {self.shape[3]}×{self.shape[2]}. Pass --size to bring "
                    "all images to one size."
                )
            self._rows.put(position, pixels[None])
        return spread(self._rows.get(index), self._bounds)

    def warn_if_prepared(self) -> None:
        """Warn if the images have their final size already, and are changed all the same."""
        height, width = self.shape[2:]
        sizes = (self._image_at(i).size for i in self._probes)
        if self._prepare is None or any(size != (width, height) for size in sizes):
            return
        prepared = self._prepare(image := self._image_at(0).convert(self._mode))
        if prepared.tobytes() != image.convert(prepared.mode).tobytes():
            cure = f"pass --size {height}" if height == width else "save them in an .npz file"
            message = (
                f"The images already have the model's size, {width}×{height}, and were still "
                f"resized and cropped as its hub prescribes. To take them as they are, {cure}."
            )
            self.notices = [("resized-again", message)]

    def _pixels(self, position: int) -> Tensor:
        image = self._image_at(position)
        if self._seems_grey and image.mode != "L":
            raise InputError(
                f"{self._name(position)} is in colour, among grey images. Pass --channels 1 or "
                "--channels 3, as the model needs."
            )
        image = image.convert(self._mode)
        if self._prepare is not None:
            # Scaling up the shorter side of a sliver would take gigabytes.
            if max(image.size) > MOST["elongation"] * min(image.size):
                raise InputError(
                    f"{self._name(position)} is {image.width}×{image.height} pixels, more than "
                    f"{MOST['elongation']} times as long as wide. Crop it or remove it."
                )
            image = self._prepare(image)
        values = image.width * image.height * len(image.getbands())
        what = f"The number of values in {self._name(position)}"
        require_within("values", values, what, "Scale the images down with --size.")
        return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)

    def _name(self, position: int) -> str:
        return f"image {position}" if self.names is None else self.names[position]


def resized(
    arrays: Arrays, prepare: Prepare | None, channels: int | None, bounds: Bounds
) -> Samples:
    """Resize arrays of images, unless they have the right size: a second crop would zoom in."""
    if not arrays.holds_images:
        raise InputError(
            f"Inputs of shape {arrays.shape} are not grey or RGB images, which a hub model, "
            "--size and --channels need. Check --layout."
        )
    count, stored_channels, height, width = arrays.shape
    blank = Image.new("L" if channels == 1 else "RGB", (width, height))
    wanted = prepare(blank) if prepare else blank
    right_size = wanted.size == blank.size
    channels = len(wanted.getbands()) if channels else stored_channels
    if right_size and channels == stored_channels:
        return arrays
    if arrays.dtype != np.uint8:
        raise InputError(
            f"The inputs are floats of shape {arrays.shape[1:]}, but must become "
            f"{(channels, wanted.height, wanted.width)}, and jostle converts 8-bit images only. "
            f"Save them as uint8 or in that shape. If the model takes their size, pass --size."
        )
    return Images(count, arrays.image, None, None if right_size else prepare, channels, bounds)
