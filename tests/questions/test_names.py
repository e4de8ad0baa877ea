"""Columns, classes and samples are found by name, whatever the order or form of an argument."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import jostle
from jostle.attacks import pgd
from jostle.data.loading import load_data

COLUMNS = ["age", "income", "debt", "loans"]
NOT_BOUNDED = (None, None)


def table(columns=COLUMNS, rows=30):
    """A linear model, a shuffled frame and its labels."""
    model = nn.Linear(len(columns), 3).double()
    x = torch.rand(rows, len(columns), dtype=torch.float64)
    model.bias.data = -model.weight.data.sum(1) / 2
    frame = pd.DataFrame(x.numpy(), torch.randperm(rows).numpy() + 100, columns)
    return model, frame, model(x).argmax(1)


def moves(model, frame, y, **threat):
    """How far one full step of an attack moves each value."""
    threat = {"bounds": NOT_BOUNDED} | threat
    attacked = pgd(step=4.0, steps=1)(model, frame, y, **threat)
    return np.abs(attacked.numpy() - frame.to_numpy(float))


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [1, 2, 3, 0]])
def test_a_series_by_column_may_come_in_any_order(order):
    model, frame, y = table()
    radii = pd.Series([0.1, 0.2, 0.3, 0.4], COLUMNS)
    free = pd.Series([True, False, True, True], COLUMNS)
    found = moves(model, frame, y, eps=radii.iloc[order], mask=free.iloc[order])
    np.testing.assert_allclose(found, np.tile(radii * free, (30, 1)))


def test_a_series_or_a_frame_by_sample_may_come_in_any_order():
    model, frame, y = table()
    radii = pd.Series(np.linspace(0.1, 0.4, 30), frame.index)
    np.testing.assert_allclose(moves(model, frame, y, eps=radii.sort_index())[:, 0], radii)
    each = frame * 0.5
    np.testing.assert_allclose(moves(model, frame, y, eps=each.sort_index().iloc[:, ::-1]), each)
    with pytest.raises(jostle.InputError, match="index of eps names neither"):
        moves(model, frame, y, eps=radii.set_axis(radii.index + 7))


def test_targets_bounds_and_examples_are_read_by_name():
    model, frame, y = table()
    targets = pd.Series((y.numpy() + 1) % 3, frame.index)
    low, high = frame.min(), frame.max()

    def distances(shuffled):
        asked = {"targets": shuffled(targets), "bounds": (shuffled(low), shuffled(high))}
        return jostle.evaluate(model, (frame, y), eps=0.2, effort="quick", **asked).distances

    assert torch.equal(distances(lambda one: one), distances(lambda one: one[::-1]))
    points = pgd()(model, frame, y, eps=0.1).numpy()
    examples = pd.DataFrame(points, frame.index, COLUMNS).iloc[::-1, ::-1]
    result = jostle.evaluate(model, (frame, y), eps=0.1, examples=examples, effort="none")
    assert torch.equal(result.survivors, model(torch.tensor(points)).argmax(1) == y)


def test_a_column_whose_name_is_a_number_is_found_by_that_name():
    model, frame, y = table(list(range(1, 10)))
    assert moves(model, frame, y, eps={1: 3.5}).any(0).nonzero()[0].tolist() == [0]
    with pytest.raises(jostle.InputError, match="the column 0, which the data does not have"):
        moves(model, frame, y, eps={0: 3.5})


@pytest.mark.parametrize(
    ("mask", "free"),
    [
        ([1], [1]),
        ([0], [0]),
        ([0, 1], [0, 1]),
        (np.array([3, 1]), [1, 3]),
        ({0: True}, [0]),
        ({"Debt ": False}, [0, 1, 3]),
        ([1, 0, 0, 1], [0, 3]),
        (pd.Series(["loans", "age"]), [0, 3]),
        ("income", [1]),
    ],
)
def test_a_mask_frees_the_features_that_it_lists(mask, free):
    assert moves(*table(), eps=0.1, mask=mask).any(0).nonzero()[0].tolist() == free


@pytest.mark.parametrize(
    ("columns", "mask", "message"),
    [
        (["a", "b"], [1, 0], "could be positions or flags"),
        (COLUMNS, {"age": True, "debt": False}, "could be either"),
        (COLUMNS, {"age": True, "AGE": True}, "one column twice"),
    ],
)
def test_an_ambiguous_mask_is_refused(columns, mask, message):
    with pytest.raises(jostle.InputError, match=message):
        moves(*table(columns), eps=0.1, mask=mask)


@pytest.mark.parametrize(("eps", "steps"), [(0.4, {0}), (3.0, {0, 1})])
def test_a_bool_column_stays_0_or_1(eps, steps):
    model, frame, y = table()
    frame["debt"] = frame.debt > 0.5
    attacked = pgd()(model, frame, y, eps=eps, bounds=NOT_BOUNDED)
    assert set(attacked[:, 2].tolist()) == {0, 1}
    assert set(moves(model, frame, y, eps=eps)[:, 2]) == steps


def test_a_model_that_knows_its_columns_gets_them_in_its_own_order():
    model, frame, y = table()
    model.feature_names_in_ = np.array(COLUMNS)
    asked = {"eps": {"age": 0.2, "debt": 0.1}, "effort": "quick"}
    expected = jostle.evaluate(model, (frame, y), **asked)
    swapped = jostle.evaluate(model, (frame.iloc[:, ::-1], y), **asked)
    assert swapped.verdicts == expected.verdicts
    assert torch.equal(model(swapped.adversarial.flip(1)).argmax(1) == y, expected.survivors)
    with pytest.raises(jostle.InputError, match="lacks the columns 'debt'"):
        jostle.evaluate(model, (frame.rename(columns={"debt": "owed"}), y), eps=0.1)
    with pytest.raises(jostle.InputError, match="Leave out 'id'"):
        jostle.evaluate(model, (frame.assign(id=0.5), y), eps=0.1)


@pytest.mark.parametrize("names", [["decline", "review", "approve"], ["3", "4", "5"]])
def test_a_target_is_reported_by_its_name(names):
    model, frame, y = table()
    labels = pd.Series(pd.Categorical.from_codes(y, names, ordered=True), frame.index)
    result = jostle.evaluate(model, (frame, labels), eps=0.1, targets=names[2], effort="quick")
    assert result.question == f"robustness against target {names[2]}"
    assert f"class {names[2]}" in result.methods
    assert result.judged == (y != 2).sum()


def one_hot_rows(classes):
    outputs = torch.arange(5 * classes) % classes
    return nn.functional.one_hot(outputs).float(), outputs


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (sorted(map(str, range(11))), r"18.2%, but it would be 100.0% .* '2' is output 3"),
        (["low", "medium", "high"], "not in sorted order: 'high' is output 2, 'low' is output 0"),
    ],
)
def test_labels_in_another_usual_order_are_named(labels, message, tmp_path):
    x, outputs = one_hot_rows(len(labels))
    frame = pd.DataFrame(x.numpy()).add_prefix("f").assign(label=[labels[n] for n in outputs])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(nn.Identity(), load_data(tmp_path / "rows.csv"), eps=0.1)


def test_labels_that_count_from_1_are_named_and_the_folder_takes_the_right_ones(tmp_path):
    x, outputs = (rows[torch.arange(25) % 5 < 4] for rows in one_hot_rows(5))
    with pytest.raises(jostle.InputError, match="count from 1: '1' is output 0"):
        jostle.evaluate(nn.Identity(), (x, outputs + 1), eps=0.1, out=tmp_path)
    cured = jostle.evaluate(nn.Identity(), (x, outputs), eps=0.1, effort="quick", out=tmp_path)
    assert cured.robust_accuracy == 1


def test_a_model_that_is_merely_wrong_is_evaluated():
    x, outputs = one_hot_rows(5)
    only_mistakes = x[outputs == 0].repeat(4, 1), torch.ones(20, dtype=torch.long)
    assert jostle.evaluate(nn.Identity(), only_mistakes, eps=0.1).robust_accuracy == 0
