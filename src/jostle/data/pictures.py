"""Decode an image as people see it, and bring it to a size."""

from collections.abc import Callable
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from jostle.errors import InputError, require_count

Prepare = Callable[[Image.Image], Image.Image]

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# Left to itself, Pillow also opens EPS, by running Ghostscript on it.
_FORMATS = sorted({name for end, name in Image.registered_extensions().items() if end in SUFFIXES})


def decode(file: IO[bytes]) -> Image.Image:
    """Upright, opaque and 8-bit, in mode L or RGB."""
    image = ImageOps.exif_transpose(Image.open(file, formats=_FORMATS))
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ValueError("its 32-bit pixels have no fixed scale")
        return Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def resize_and_crop(size: int | tuple[int, int], resize: int | None) -> Prepare:
    """torchvision's Resize(resize) and CenterCrop(size). `size` is a side, or (height, width)."""
    height, width = size if isinstance(size, tuple | list) else (size, size)
    for name, side in (("size", height), ("size", width), ("resize", resize or 1)):
        require_count(name, side)
        if side > 8192:
            raise InputError(f"{name} is {side} pixels, and can be at most 8192.")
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
