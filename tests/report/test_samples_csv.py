import csv
import io
from dataclasses import replace

import pytest
import torch

from jostle.data.subset import Subset
from jostle.report.samples import samples_csv
from tests.report.runs import evaluate, linear, samples, usual


def read(result, data):
    return list(csv.DictReader(io.StringIO(samples_csv(result, data))))


def test_rows_agree_with_the_model():
    result, data = usual(), samples()
    data.class_names = ["ant", "bee", "cat", "dog"]
    clean = data.inputs(torch.arange(40))
    before, after = linear()(clean).argmax(1), linear()(result.adversarial).argmax(1)
    table = read(result, data)
    assert {row["verdict"] for row in table} == {"misclassified", "broken", "survived"}
    assert [int(row["index"]) for row in table] == list(range(40))
    for i, row in enumerate(table):
        assert int(row["label"]) == data.labels[i]
        assert row["class_name"] == data.class_names[data.labels[i]]
        assert (int(row["prediction"]), int(row["adversarial_prediction"])) == (before[i], after[i])
        assert (float(row["margin"]) > 0) == (row["verdict"] == "survived")
        assert bool(row["broken_by"]) == (row["verdict"] == "broken")
        if row["verdict"] == "survived":
            assert row["distance"] == ""
        else:
            moved = (result.adversarial[i].double() - clean[i]).abs().max()
            assert float(row["distance"]) == moved


def test_a_subset_gives_positions_in_the_full_set():
    whole = samples()
    whole.names = [f"{i}.png" for i in range(40)]
    data = Subset(whole, torch.tensor([3, 17, 30]), "three")
    found = [(r["index"], r["source_index"], r["name"]) for r in read(evaluate(data), data)]
    assert found == [("0", "3", "3.png"), ("1", "17", "17.png"), ("2", "30", "30.png")]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+x", "@x", "-x", " =1+1")),
        ("\t=1+1", r"\t=1+1"),
        ("a\r=1+1", r"a\r=1+1"),
        ("\udcff.png", r"\udcff.png"),
        ('a, "b"', 'a, "b"'),
        ("t-shirt 猫", "t-shirt 猫"),
    ],
)
def test_names_stay_text(name, cell):
    data = samples()
    data.names, data.class_names = [name] * 40, [name] * 4
    assert {(row["name"], row["class_name"]) for row in read(usual(), data)} == {(cell, cell)}


def test_minus_infinity_is_not_left_to_be_read_as_a_formula():
    result = replace(usual(), margins=torch.full((40,), -torch.inf))
    assert {row["margin"] for row in read(result, samples())} == {""}
