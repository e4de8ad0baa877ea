"""Small data sets on disk."""

import numpy as np
import torch
from PIL import Image


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def as_floats(channels_last):
    return torch.from_numpy(channels_last).movedim(-1, 1).float() / 255


def everything(samples):
    return samples.inputs(torch.arange(len(samples)))


def write_images(root, files, shape=(6, 8, 3)):
    pixels = noise(len(files), *shape)
    for file, image in zip(files, pixels, strict=True):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / file, "PNG")
    return pixels
