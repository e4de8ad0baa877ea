"""Further model inputs, DataFrames, and what is said about data that was passed over."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

import jostle
from jostle.data.loading import as_samples
from jostle.data.subset import Subset
from jostle.errors import InputError
from tests.data.files import everything

X, Y = torch.arange(60.0).view(10, 2, 3) / 60, torch.arange(10) % 3
MASK, LENGTHS = X[:, :, 0] > 0.45, torch.arange(10, dtype=torch.int32)
INDEX = torch.tensor([9, 2, 2, 0])
ACCEPTED = ["attention_mask", "labels", "inputs_embeds"]


class Items(data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 10

    def __getitem__(self, i):
        return self.item(i)


DICTS = Items(lambda i: {"pixel_values": X[i], "attention_mask": MASK[i], "labels": Y[i]})
TUPLES = Items(lambda i: ((X[i], LENGTHS[i], MASK[i]), Y[i]))
NAMED = {
    "pair": ({"pixel_values": X, "attention_mask": MASK}, Y),
    "pair with labels twice": ({"pixel_values": X, "attention_mask": MASK, "labels": Y}, Y),
    "dict": {"inputs_embeds": X, "attention_mask": MASK.numpy(), "labels": Y},
    "only float": {"signal": X, "attention_mask": MASK, "label": Y},
    "dataset": DICTS,
    "loader": data.DataLoader(DICTS, 4, shuffle=True),
    "collated": data.DataLoader(DICTS, 4, collate_fn=lambda items: data.default_collate(items)),
    "batches": list(data.DataLoader(DICTS, 4)),
}
POSITIONAL = {
    "pair": ((X, LENGTHS, MASK), Y),
    "arrays": ((X.numpy(), LENGTHS.numpy(), MASK.numpy()), Y.numpy()),
    "dataset": TUPLES,
    "NumPy items": Items(lambda i: ((X[i].numpy(), LENGTHS.numpy()[i], MASK[i].numpy()), i % 3)),
    "loader": data.DataLoader(TUPLES, 4),
    "two batches": list(data.DataLoader(TUPLES, 5)),
}


def assert_holds(samples, extras):
    assert list(samples.extra_names) == list(extras)
    assert everything(samples).equal(X)
    assert samples.labels.equal(Y)
    assert not samples.notices
    wanted = {name: rows[INDEX] for name, rows in extras.items()}
    torch.testing.assert_close(samples.extras(INDEX), wanted)
    torch.testing.assert_close(Subset(samples, INDEX, "").extras(torch.arange(4)), wanted)


@pytest.mark.parametrize("source", NAMED.values(), ids=NAMED)
def test_keys_that_the_model_names_are_passed_on(source):
    assert_holds(as_samples(source, ACCEPTED), {"attention_mask": MASK})


@pytest.mark.parametrize("source", POSITIONAL.values(), ids=POSITIONAL)
def test_further_positional_inputs(source):
    assert_holds(as_samples(source), {1: LENGTHS, 2: MASK})


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_a_list_of_rows_is_still_one_input():
    assert_holds(as_samples((list(X.numpy()), Y)), {})


def test_other_keys_are_ignored_with_a_notice():
    samples = Subset(as_samples(DICTS), INDEX, "")
    ((code, message),) = samples.notices
    assert (code, samples.extras(torch.arange(2))) == ("ignored-keys", {})
    assert "'attention_mask'" in message
    assert samples.input_name == "pixel_values"


def test_the_result_says_which_part_was_the_label():
    triples = data.TensorDataset(X, Y, 2 - Y)
    result = jostle.evaluate(lambda x: x.sum(1), triples, eps=0.01, effort="quick")
    (notice,) = [one for one in result.warnings if one.code == "label-position"]
    assert "second" in notice
    assert not notice.unreliable
    assert result.labels.equal(Y)


def padded(items):
    return pad_sequence([x for x, _ in items], batch_first=True), [y for _, y in items]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            data.DataLoader(Items(lambda i: (torch.ones(i + 1, 2), 0)), 4, collate_fn=padded),
            "fixed",
        ),
        (Items(lambda i: ((X[i], torch.ones(i + 1)), 0)), "Sample 1's further input 1 has shape"),
        (Items(lambda i: ((X[i], i / 2 or 0), 0)), "Give all one type"),
        (((X, LENGTHS[:3]), Y), "a row for each of 10"),
        ({"input_ids": MASK.long(), "attention_mask": MASK.float(), "label": Y}, "inputs_embeds"),
    ],
)
def test_bad_further_inputs(source, message):
    with pytest.raises(InputError, match=message):
        everything(as_samples(source, ACCEPTED))


def test_a_data_frame_gives_names():
    frame = pd.DataFrame({"age": [30, 41, 52], "rate": [0.5, 0.25, 1], "new": [True, False, True]})
    names = pd.Series(["ok", "fraud", "ok"])
    samples = as_samples((frame, names))
    assert everything(samples).tolist() == [[30, 0.5, 1], [41, 0.25, 0], [52, 1, 1]]
    assert Subset(samples, torch.tensor([1]), "").feature_names == ["age", "rate", "new"]
    assert (samples.labels.tolist(), samples.class_names) == ([1, 0, 1], ["fraud", "ok"])
    assert samples.notices[0][0] == "label-order"
    ordered = as_samples((frame, names.astype(pd.CategoricalDtype(["ok", "odd", "fraud"]))))
    assert (ordered.labels.tolist(), ordered.notices) == ([0, 2, 0], ())
    assert as_samples((frame, np.array([2, 0, 1]))).labels.tolist() == [2, 0, 1]
    for source, message in [
        ((frame.assign(city="Oslo"), names), "'city'"),
        ((frame.assign(rate=[1, None, 2]), names), "'rate' has no value in row 1"),
        ((frame[::-1], names), "different orders"),
        ((frame, pd.Series(["ok", None, "ok"])), "1 of the labels"),
        ((frame, pd.Series(["ok", "n/a", "ok"])), "Position 1 .*'n/a'"),
        ((frame, pd.Series(["ok", "OK", "bad"], dtype="category")), "one way"),
        (((frame, frame.age[::-1]), names), "further input have the same rows"),
        (frame, "frame.drop"),
        ("loans.csv", "jostle evaluate --data"),
    ]:
        with pytest.raises(InputError, match=message):
            as_samples(source)


def test_a_frame_keeps_its_columns_and_its_index_beside_a_further_input():
    frame = pd.DataFrame({"a": [0.1, 0.9, 0.8], "b": 0.5}, index=[12, 3, 7])
    result = jostle.evaluate(
        lambda x, scale: x * scale,
        ((frame, torch.ones(3, 1)), pd.Series(["1", "0", "1"], frame.index)),
        eps={"a": 0.01},
        effort="quick",
    )
    verdicts = frame.join(result.to_frame()).verdict.to_dict()
    assert verdicts == {12: "survived", 3: "survived", 7: "misclassified"}


def test_a_frame_that_lacks_a_class_is_refused_unless_that_is_the_rejection():
    given = pd.DataFrame(np.eye(3)[:2]), ["cat", "owl"]
    with pytest.raises(InputError, match=r"2 classes .* has 3.*Categorical"):
        jostle.evaluate(torch.nn.Identity(), given, eps=0.1)
    result = jostle.evaluate(torch.nn.Identity(), given, eps=0.1, reject=2, effort="quick")
    assert result.robust_accuracy == 1


def test_a_further_input_in_the_place_of_the_label_is_explained():
    with pytest.raises(InputError, match=r"3 parts.*\(\(input, further inputs\), label\)"):
        everything(as_samples(data.TensorDataset(X, MASK, Y)))
