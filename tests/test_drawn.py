"""A few drawn classifiers, under the search as it ships."""

import pytest

from benchmarks.drawn import models
from benchmarks.drawn.__main__ import measure, summary
from benchmarks.drawn.draw import CHOICES, Draw

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("seed", [12, 89])
def test_jostle_leaves_no_more_than_the_reference(seed, tmp_path):
    row = measure(seed, tmp_path)
    assert 0 < row["reference"] < row["samples"]
    assert row["jostle"] <= row["reference"] + 1
    assert summary([row])["models called unreliable"] == "0"


def test_a_model_and_its_reference_are_made_once(tmp_path, monkeypatch):
    _, case, record = models.drawn(23, tmp_path)
    monkeypatch.delattr(models, "_make")
    _, again, same = models.drawn(23, tmp_path)
    assert same == record
    assert again.model(again.x).equal(case.model(case.x))


def test_every_choice_is_drawn():
    draws = [Draw.of(seed) for seed in range(400)]
    for name, row in CHOICES.items():
        assert {getattr(draw, name) for draw in draws} >= set(row)
