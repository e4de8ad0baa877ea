"""What the Python API takes as data."""

import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data

from jostle.data.loading import as_samples
from jostle.errors import InputError
from tests.data.files import everything

X, Y = torch.arange(60.0).view(10, 2, 3) / 60, torch.arange(10) % 3
PAIRS = data.TensorDataset(X, Y)


class Stream(data.IterableDataset):
    def __iter__(self):
        return ({"image": x.numpy(), "label": int(y)} for x, y in PAIRS)


class Augmented(data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, i):
        return X[i] + torch.rand(1) + np.random.rand() + random.random(), Y[i]


def as_dict(items):
    x, y = data.default_collate(items)
    return {"pixel_values": x, "labels": y}


SOURCES = {
    "tensors": (X, Y),
    "arrays": [X.numpy(), Y.tolist()],
    "dataset": PAIRS,
    "pairs": list(PAIRS),
    "batches": list(data.DataLoader(PAIRS, 4)),
    "stream": Stream(),
    "stream loader": data.DataLoader(Stream(), 4),
    "shuffled": data.DataLoader(PAIRS, 4, shuffle=True, drop_last=True),
    "sharded": data.DataLoader(PAIRS, sampler=data.DistributedSampler(PAIRS, 2, 1)),
    "collated": data.DataLoader(PAIRS, 4, collate_fn=as_dict),
    "unbatched": data.DataLoader(PAIRS, batch_size=None),
    "batch sampler": data.DataLoader(PAIRS, batch_sampler=[range(3), range(3, 10)]),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_form_gives_the_same_samples(source):
    samples, index = as_samples(source), torch.tensor([9, 2, 2, 0])
    assert samples.shape == X.shape
    assert samples.inputs(index).equal(X[index])
    assert samples.labels.equal(Y)
    assert as_samples(samples) is samples


def test_a_samplers_subset_is_kept():
    loader = data.DataLoader(PAIRS, sampler=data.SubsetRandomSampler([7, 1, 4]))
    assert everything(as_samples(loader)).equal(X[[1, 4, 7]])


def test_a_loaders_own_loop_is_run():
    class Halving(data.DataLoader):
        def __iter__(self):
            return ((x / 2, y) for x, y in super().__iter__())

    assert everything(as_samples(Halving(PAIRS, 4))).equal(X / 2)


def test_random_sources_repeat_and_leave_all_generators_alone():
    own = torch.Generator().manual_seed(1)
    sampler = data.RandomSampler(PAIRS, num_samples=6, generator=own)

    def states():
        torch_states = torch.get_rng_state().tolist(), own.get_state().tolist()
        return pickle.dumps((random.getstate(), np.random.get_state(), torch_states))

    for loader in (
        data.DataLoader(Augmented(), 4, shuffle=True),
        data.DataLoader(Augmented(), sampler=sampler),
        data.DataLoader(Augmented(), batch_size=None, shuffle=True, generator=own),
    ):
        before = states()
        first = everything(as_samples(loader))
        assert states() == before
        Augmented()[0]  # moves the global generators on
        again = as_samples(loader)
        assert again.inputs(torch.tensor([5, 5])).equal(first[[5, 5]])
        assert everything(again).equal(first)


def test_each_item_is_read_once_and_classes_are_named():
    read = []

    class Costly(data.Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, i):
            read.append(i)
            return X[i], Y[i]

    (dataset := Costly()).classes = ["cat", "dog", "owl"]
    samples = as_samples(data.DataLoader(dataset, 4, shuffle=True))
    assert everything(samples).equal(everything(samples))
    assert (read, samples.class_names) == (list(range(10)), dataset.classes)


def test_the_type_is_kept():
    samples = as_samples(data.TensorDataset(X.bfloat16(), Y))
    torch.testing.assert_close(everything(samples), X.bfloat16(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (X, r"pair \(inputs, labels\)"),
        ([], "no samples"),
        (data.TensorDataset(X), "without a label"),
        (data.TensorDataset(X.byte(), Y), "/ 255"),
        ([(Image.new("L", (2, 2)), 0)], "ToTensor"),
        ([(X[0], 0), (X[1, :1], 1)], r"Sample 1 has shape \(1, 3\)"),
        ([{"left": X[0], "right": X[1], "label": 0}], "'left', 'right'"),
    ],
)
def test_bad_data(source, message):
    with pytest.raises(InputError, match=message):
        as_samples(source)
