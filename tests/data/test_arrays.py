"""Arrays in .npz archives."""

import os
import tempfile
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from jostle.data.loading import load_data
from jostle.errors import InputError
from tests.data.files import as_floats, everything, noise

PIXELS, LABELS = noise(5, 6, 8, 3), np.array([2, 0, 1, 1, 0])
PREPARE = transforms.Compose([transforms.Resize(12), transforms.CenterCrop(10)])


@pytest.fixture
def load(tmp_path):
    def load(x, y=LABELS, **options):
        np.savez(tmp_path / "d.npz", x=x, y=y)
        return load_data(tmp_path / "d.npz", **options)

    return load


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "x",
    [
        PIXELS,
        PIXELS.transpose(0, 3, 1, 2),
        np.asfortranarray(PIXELS),
        PIXELS / 255,
        (PIXELS / 255).astype(">f4"),
    ],
    ids=["last", "first", "fortran", "float64", "big-endian"],
)
def test_every_storage_gives_the_same_inputs(tmp_path, save, x):
    save(tmp_path / "d.npz", x=x, y=LABELS)
    samples, index = load_data(tmp_path / "d.npz"), torch.tensor([4, 0, 4, 2])
    assert samples.shape == (5, 3, 6, 8)
    torch.testing.assert_close(samples.inputs(index), as_floats(PIXELS)[index], rtol=0, atol=0)
    assert samples.labels.tolist() == LABELS.tolist()
    assert samples.inputs(index[:0]).shape == (0, 3, 6, 8)


@pytest.mark.parametrize("keys", [("X", "Y"), ("images", "labels"), ("arr_0", "arr_1")])
def test_usual_keys(tmp_path, keys):
    np.savez(tmp_path / "d.npz", **dict(zip(keys, (PIXELS, LABELS[:, None]), strict=True)))
    assert load_data(tmp_path / "d.npz").labels.tolist() == LABELS.tolist()


def test_the_test_split_of_a_keras_archive(tmp_path):
    arrays = {"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS[:2], "y_test": LABELS[:2]}
    np.savez(tmp_path / "d.npz", **arrays)
    assert len(load_data(tmp_path / "d.npz")) == 2


@pytest.mark.parametrize(
    ("x", "layout", "shape"),
    [
        (noise(5, 6, 8), "auto", (1, 6, 8)),
        (np.zeros((5, 6, 6)), "auto", (1, 6, 6)),
        (np.zeros((5, 6, 6)), "as-stored", (6, 6)),
        (np.zeros((5, 2, 50)), "auto", (2, 50)),
        (np.zeros((5, 50, 2)), "channels-last", (2, 50)),
        (np.zeros((5, 20)), "auto", (20,)),
        (np.zeros((5, 3, 8, 1)), "channels-last", (1, 3, 8)),
    ],
)
def test_layouts(load, x, layout, shape):
    samples = load(x, layout=layout)
    assert everything(samples).shape == samples.shape == (5, *shape)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (noise(5, 3, 8, 3), LABELS, "--layout"),
        (PIXELS.astype(np.int64), LABELS, "uint8"),
        (PIXELS.astype(object), LABELS, "pickled"),
        (PIXELS[:0], LABELS[:0], "a row for each sample"),
        (PIXELS, LABELS[:4], "5 inputs but 4 labels"),
        (PIXELS, LABELS - 1, "Row 1 .* the label '-1'.*--classes"),
    ],
)
def test_bad_arrays(load, x, y, message):
    with pytest.raises(InputError, match=message):
        load(x, y)


def test_bad_archives(tmp_path):
    np.savez(tmp_path / "d.npz", pixels=PIXELS, y=LABELS)
    with pytest.raises(InputError, match="has 'pixels', 'y'"):
        load_data(tmp_path / "d.npz")
    os.truncate(tmp_path / "d.npz", 500)
    with pytest.raises(InputError, match="truncated"):
        load_data(tmp_path / "d.npz")


def test_bytes_are_spread_onto_the_bounds(load):
    levels = np.arange(256, dtype=np.uint8)[None]
    assert everything(load(levels, [0], bounds=(0, 255))).tolist() == levels.tolist()
    assert everything(load(levels, [0], bounds=(-1, 1)))[0, [0, -1]].tolist() == [-1, 1]


@pytest.mark.parametrize("shape", [(200, 20), (200, 1, 5, 5)])
def test_bytes_of_zero_and_one_are_not_scaled(load, shape):
    flags = noise(*shape) % 2
    assert everything(load(flags, np.zeros(200))).equal(torch.from_numpy(flags).float())


@pytest.mark.parametrize(("width", "largest"), [(20, 99), (20, 255), (100, 255), (784, 99)])
def test_a_table_of_bytes_is_not_taken_for_pixels(load, width, largest):
    table = noise(5, width) % 99
    table[3, 7] = largest
    with pytest.raises(InputError, match=r"astype\('float32'\)"):
        load(table)
    assert everything(load(table, bounds=(0, 255))).tolist() == table.tolist()


@pytest.mark.parametrize("width", [28 * 28, 3 * 32 * 32])
def test_flattened_images_are_scaled_with_a_warning(load, width):
    samples = load(pixels := noise(5, width))
    assert everything(samples).equal(torch.from_numpy(pixels) / 255)
    assert [code for code, _ in samples.notices] == ["scaled-rows"]


def test_float64_stays_if_any_value_needs_its_digits(load):
    x = np.ones((3000, 500))
    x[2500, 7] = 16_777_217
    assert everything(load(x, np.zeros(3000)))[2500, 7].item() == 16_777_217


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_negative_labels_are_names(load, dtype):
    y = np.array([1, -1, -1, 1, 1], dtype)
    assert load(PIXELS, y, class_names=["-1", "+1"]).labels.tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_is_not_loaded_whole(tmp_path, save):
    save(tmp_path / "d.npz", x=np.full((2000, 64, 64, 3), 9, np.uint8), y=np.zeros(2000, int))
    tracemalloc.start()
    load_data(tmp_path / "d.npz").inputs(torch.tensor([1999, 5]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # of 25 MB


def test_a_hub_model_resizes_arrays_of_another_size(load):
    expected = [transforms.ToTensor()(PREPARE(Image.fromarray(image))) for image in PIXELS]
    assert everything(load(PIXELS, prepare=PREPARE)).equal(torch.stack(expected))
    with pytest.raises(InputError, match=r"must become \(3, 10, 10\)"):
        load(PIXELS / 255, prepare=PREPARE)


def test_a_hub_model_does_not_crop_twice(load):
    colour, grey = noise(5, 10, 10, 3), noise(5, 10, 10, 1)
    assert everything(load(colour, prepare=PREPARE)).equal(as_floats(colour))
    assert everything(load(grey, prepare=PREPARE)).equal(as_floats(grey).repeat(1, 3, 1, 1))


@pytest.mark.parametrize(
    "y",
    [
        LABELS.astype(">i4"),
        LABELS.astype(">f8"),
        LABELS.astype(np.uint64),
        LABELS.astype(float).astype(str),
        np.char.encode(np.array(["a", "b", "é"])[LABELS], "utf-8"),
        np.array(["a", "b", "é"], ">U1")[LABELS],
    ],
    ids=lambda y: y.dtype.str,
)
def test_labels_of_any_plain_type(load, y):
    assert load(PIXELS, y).labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (LABELS.astype(object), r"astype\(int\)"),
        (LABELS.astype("M8[D]"), r"astype\(int\)"),
        (np.array([b"\xe9"] * 5), "not UTF-8"),
        (np.eye(5), "argmax"),
        (np.array(["0", "1", "2", "1O", "2"]), "Row 3 .*'1O'"),
    ],
)
def test_odd_labels_are_told_their_cure(load, y, message):
    with pytest.raises(InputError, match=message):
        load(PIXELS, y)


def test_an_uncompressed_archive_is_read_in_place(load, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no such folder")
    assert everything(load(PIXELS)).equal(as_floats(PIXELS))


def test_damage_to_compressed_rows_is_found(tmp_path):
    np.savez_compressed(file := tmp_path / "d.npz", x=noise(5, 500, 500), y=LABELS)
    content = bytearray(file.read_bytes())
    content[600_000] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        everything(load_data(file))
