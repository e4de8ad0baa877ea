"""Files that change after they were opened give their old content or an error, never the new."""

import os
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from jostle.data.loading import load_data
from jostle.errors import InputError
from tests.data.files import as_floats, everything, noise
from tests.data.test_parquet import write as write_parquet

OLD, NEW, LABELS = noise(40, 6, 8, 1), noise(40, 6, 8, 1, seed=1), np.arange(40) % 2


def npz(root, pixels, save=np.savez):
    save(root / "d.npz", x=pixels, y=LABELS)
    return root / "d.npz"


def idx(root, pixels):
    (root / "t10k-labels-idx1-ubyte").write_bytes(struct.pack(">II", 2049, 40) + bytes(40))
    header = struct.pack(">4I", 2051, 40, 6, 8)
    (root / "t10k-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
    return root


def folders(root, pixels):
    (root / "0").mkdir(exist_ok=True)
    for number, image in enumerate(pixels):
        Image.fromarray(image[..., 0]).save(root / f"0/{number:02}.bmp")
    return root


def listing(root, pixels):
    (root / "t.csv").write_text("".join(f"0/{number:02}.bmp,0\n" for number in range(40)))
    return folders(root, pixels) / "t.csv"


WRITERS = {
    "npz": npz,
    "fortran": lambda root, pixels: npz(root, np.asfortranarray(pixels)),
    "idx": idx,
    "folders": folders,
    "list": listing,
    "parquet": lambda root, pixels: write_parquet(root / "d.parquet", pixels[..., 0]),
}


def age(root):
    for file in root.rglob("*"):
        os.utime(file, (1e9, 1e9))


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_rewritten_file_is_not_read(tmp_path, write):
    path = write(tmp_path, OLD)
    age(tmp_path)
    samples = load_data(path)
    assert samples.inputs(torch.tensor([3])).equal(as_floats(OLD)[[3]])
    write(tmp_path, NEW)
    with pytest.raises(InputError, match="changed while"):
        everything(samples)


def test_a_change_that_keeps_the_files_time_is_noticed(tmp_path):
    path = npz(tmp_path, OLD)
    age(tmp_path)
    everything(samples := load_data(path))
    npz(tmp_path, NEW)
    age(tmp_path)
    with pytest.raises(InputError, match="changed while"):
        everything(samples)


def test_what_is_already_held_stays_as_it_was(tmp_path):
    everything(images := load_data(folders(tmp_path, OLD)))
    folders(tmp_path, NEW)
    copied = load_data(npz(tmp_path, OLD, np.savez_compressed))
    opened = load_data(npz(tmp_path, OLD))
    npz(tmp_path / "0", NEW).replace(tmp_path / "d.npz")
    for samples in (images, copied, opened):
        assert everything(samples).equal(as_floats(OLD))
