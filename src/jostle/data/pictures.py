"""Decode an image as people see it, and bring it to a size."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from jostle.errors import InputError, require_count, require_within
from jostle.limits import MOST

Prepare = Callable[[Image.Image], Image.Image]

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# Left to itself, Pillow also opens EPS, by running Ghostscript on it.
_FORMATS = sorted({name for end, name in Image.registered_extensions().items() if end in SUFFIXES})
# ImageOps.exif_transpose also writes the other tags again, and fails if one has a wrong type.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MOST_OF_14_BITS = 2**14 - 1


class Decoder:
    """Gives the image at a position in mode L or RGB. `read` gives its encoded bytes."""

    def __init__(self, read: Callable[[int], bytes], names: Sequence[str]) -> None:
        self._read, self._names = read, names

    def __call__(self, position: int) -> Image.Image:
        if (image := self._decoded(position)).mode != "I":
            return image
        levels = np.asarray(image)
        if 0 < levels.max() <= _MOST_OF_14_BITS and not self._uses_16_bits:
            raise InputError(
                f"{self._names[position]} has 16 bits, but the set uses 14 bits or fewer. It "
                "would come out nearly black. Scale the images as the model expects, and save them "
                "with 8 bits or as floats in an .npz file."
            )
        return Image.fromarray(np.rint(levels / 257).astype(np.uint8))

    @cached_property
    def _uses_16_bits(self) -> bool:
        """Whether any image is bright, so that the dark ones are merely dark."""
        images = map(self._decoded, range(len(self._names)))
        return any(np.asarray(image).max() > _MOST_OF_14_BITS for image in images)

    def _decoded(self, position: int) -> Image.Image:
        try:
            return _decode(self._read(position))
        except InputError:
            raise
        except Image.DecompressionBombError:
            fault = f"has more than {MOST['pixels']:,} pixels, which is the limit"
        except UnidentifiedImageError:
            fault = "is in no known format"
        except (OSError, ValueError, SyntaxError) as error:
            fault = f"cannot be read: {error}"
        raise InputError(f"The image {self._names[position]} {fault}. Replace it or remove it.")


def _decode(content: bytes) -> Image.Image:
    """Decode an image to be upright and opaque, in mode L, RGB or, for 16-bit grey, I."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        opened = Image.open(io.BytesIO(content), formats=_FORMATS)
        if opened.width * opened.height > MOST["pixels"]:  # known from the header alone
            raise Image.DecompressionBombError
        opened.load()  # which turns a TIFF, and drops its tag
    turn = _TO_UPRIGHT.get(opened.getexif().get(ExifTags.Base.Orientation, 1))
    image = opened if turn is None else opened.transpose(turn)
    # In the other formats, Pillow's mode I stands for 16 bits.
    if image.mode == "F" or (image.mode, opened.format) == ("I", "TIFF"):
        raise ValueError("its signed or 32-bit pixels have no fixed scale")
    if image.mode.startswith("I"):
        return image.convert("I")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def resize_and_crop(size: int | tuple[int, int], resize: int | None) -> Prepare:
    """Do as torchvision's Resize and CenterCrop. `size` is a side, or (height, width)."""
    height, width = size if isinstance(size, tuple | list) else (size, size)
    for name, side in (("size", height), ("size", width), ("resize", resize or 1)):
        require_count(name, side)
        require_within(name, side)
    if resize is not None and resize < max(height, width):
        raise InputError(f"--resize {resize} leaves too little to crop. Make it at least --size.")
    least_height, least_width = (resize, resize) if resize else (height, width)

    def prepare(image: Image.Image) -> Image.Image:
        across = max(least_width, least_height * image.width // image.height)
        down = max(least_height, least_width * image.height // image.width)
        left, top = round((across - width) / 2), round((down - height) / 2)
        resized = image.resize((across, down), Image.Resampling.BILINEAR)
        return resized.crop((left, top, left + width, top + height))

    return prepare
