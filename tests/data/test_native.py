"""CIFAR and MNIST in their own files, against torchvision's readers."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest
import torch
from torchvision import datasets, transforms

from jostle.data.loading import load_data
from jostle.errors import InputError
from tests.data.files import everything, noise

ROWS, LABELS, NAMES = noise(3, 3072), [2, 0, 1], ["plane", "car", "bird"]


def assert_same(samples, reference):
    assert everything(samples).equal(torch.stack([x for x, _ in reference]))
    assert samples.labels.tolist() == [int(y) for _, y in reference]


@pytest.mark.parametrize("kind", [datasets.CIFAR10, datasets.CIFAR100])
def test_cifar_python(tmp_path, monkeypatch, kind):
    folder = tmp_path / kind.base_folder
    folder.mkdir()
    label_key = kind.meta["key"].replace("_names", "s")
    batch = {"data": ROWS, label_key: LABELS}
    (folder / kind.test_list[0][0]).write_bytes(pickle.dumps(batch, 4))
    (folder / kind.meta["filename"]).write_bytes(pickle.dumps({kind.meta["key"]: NAMES}, 2))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    reference = kind(tmp_path, train=False, transform=transforms.ToTensor())
    for path in (tmp_path, folder, folder / kind.test_list[0][0]):
        assert_same(load_data(path), reference)
    assert load_data(folder).class_names == NAMES


def test_cifar_as_python_2_pickled_it(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T" + struct.pack("<I", ROWS.size) + ROWS.tobytes() + b"tb"
    )
    batch = b"\x80\x02}(U\x04data" + array + b"U\x06labels](K\x02K\x00K\x01eu."
    (tmp_path / "test_batch").write_bytes(batch)
    assert everything(load_data(tmp_path)).flatten(1).equal(torch.from_numpy(ROWS) / 255)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("labels", [LABELS, np.array(LABELS, ">i4"), list(np.array(LABELS))])
def test_cifar_as_python_3_saves_it_again(tmp_path, protocol, order, labels):
    batch = {b"data": np.asarray(ROWS, order=order), b"labels": labels, b"filenames": [b"a.png"]}
    meta = {b"label_names": [name.encode() for name in NAMES]}
    (tmp_path / "test_batch").write_bytes(pickle.dumps(batch, protocol))
    (tmp_path / "batches.meta").write_bytes(pickle.dumps(meta, protocol))
    samples = load_data(tmp_path)
    assert everything(samples).flatten(1).equal(torch.from_numpy(ROWS) / 255)
    assert (samples.labels.tolist(), samples.class_names) == (LABELS, NAMES)


@pytest.mark.parametrize(("name", "coarse"), [("test_batch.bin", b""), ("test.bin", b"\x09")])
def test_cifar_binary(tmp_path, name, coarse):
    records = (coarse + bytes([y]) + x.tobytes() for x, y in zip(ROWS, LABELS, strict=True))
    (tmp_path / name).write_bytes(b"".join(records))
    samples = load_data(tmp_path)
    assert everything(samples).equal(torch.from_numpy(ROWS).view(3, 3, 32, 32) / 255)
    assert samples.labels.tolist() == LABELS
    os.truncate(tmp_path / name, 4000)
    with pytest.raises(InputError, match="truncated"):
        load_data(tmp_path)


def test_code_in_a_cifar_batch_does_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(InputError, match="mkdir, which jostle does not run"):
        load_data(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def raw(tmp_path):
    folder = tmp_path / "MNIST" / "raw"
    folder.mkdir(parents=True)
    for seed, split in enumerate(("train", "t10k")):
        images = struct.pack(">4I", 2051, 3, 28, 28) + noise(3, 28, 28, seed=seed).tobytes()
        labels = struct.pack(">2I", 2049, 3) + bytes(LABELS)
        for name, content in (("images-idx3", images), ("labels-idx1", labels)):
            (folder / f"{split}-{name}-ubyte").write_bytes(content)
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    return folder


def test_mnist(tmp_path, raw):
    train, test = (datasets.MNIST(tmp_path, t, transforms.ToTensor()) for t in (True, False))
    assert_same(load_data(tmp_path), test)
    assert_same(load_data(raw / "train-images-idx3-ubyte"), train)
    for unpacked in raw.glob("*ubyte"):
        unpacked.unlink()
    assert_same(load_data(raw), test)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_truncated_mnist(raw, suffix):
    os.truncate(raw / f"t10k-images-idx3-ubyte{suffix}", 900)
    with pytest.raises(InputError, match="truncated"):
        load_data(raw / f"t10k-images-idx3-ubyte{suffix}")
