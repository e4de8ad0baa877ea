"""Samples from images, each decoded and resized once."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from jostle.data.arrays import Bounds, spread
from jostle.data.pictures import Prepare, decode
from jostle.data.samples import Samples
from jostle.data.scratch import RowCache
from jostle.data.source import ImageSource
from jostle.errors import InputError, require_within
from jostle.limits import MOST

_PROBES = 16
_MOST_OF_14_BITS = 2**14 - 1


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
        self._rows = RowCache(count, self.shape[1:], torch.uint8)

    def inputs(self, index: Tensor) -> Tensor:
        for position in self._rows.missing(index):
            pixels = self._pixels(position)
            if pixels.shape != self.shape[1:]:
                raise InputError(
                    f"{self._name(position)} is {pixels.shape[2]}×{pixels.shape[1]} pixels, but "
                    f"{self._name(0)} is {self.shape[3]}×{self.shape[2]}. Pass --size to bring "
                    "all images to one size."
                )
            self._rows.put(position, pixels)
        return spread(self._rows.get(index), self._bounds)

    def prepared_twice(self) -> bool:
        """Tell whether the images have their final size already, and are changed all the same."""
        size = self.shape[3], self.shape[2]
        if self._prepare is None or any(self._image_at(i).size != size for i in self._probes):
            return False
        image = self._image_at(0).convert(self._mode)
        prepared = self._prepare(image)
        return prepared.tobytes() != image.convert(prepared.mode).tobytes()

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


class Decoder:
    """Gives the images of a source with 8 bits for each value."""

    def __init__(self, source: ImageSource) -> None:
        self._source = source

    def __call__(self, position: int) -> Image.Image:
        image = _decoded(self._source, position)
        if image.mode != "I":
            return image
        levels = np.asarray(image)
        if 0 < levels.max() <= _MOST_OF_14_BITS and not self._uses_16_bits:
            raise InputError(
                f"{self._source.names[position]} is a 16-bit image, but no image of the set has a "
                f"value above {_MOST_OF_14_BITS:,}. They seem to use 14 bits or fewer, and would "
                "come out nearly black. Scale them as the model expects, and save them as 8-bit "
                "images or as floats in an .npz file."
            )
        return Image.fromarray(np.rint(levels / 257).astype(np.uint8))

    @cached_property
    def _uses_16_bits(self) -> bool:
        """Whether any image is bright, so that the dark ones are merely dark."""
        images = (_decoded(self._source, n) for n in range(len(self._source.names)))
        return any(np.asarray(image).max() > _MOST_OF_14_BITS for image in images)


def _decoded(source: ImageSource, position: int) -> Image.Image:
    try:
        return decode(source.read(position))
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"The image {source.names[position]} has more than {MOST['pixels']:,} pixels, which is "
            "the limit. Scale it down or remove it."
        ) from None
    except (OSError, ValueError, SyntaxError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        raise InputError(
            f"Cannot read the image {source.names[position]}: "
            f"{'it is in no known format' if unknown else error}. Replace it or remove it."
        ) from error
