"""The benchmarks import internals, so they would rot unseen."""

import json
import logging
import sys

import numpy as np
import pytest
import torch

from benchmarks import compare, overhead, tuning
from benchmarks.ablations import NUMBERS
from benchmarks.case import Case
from benchmarks.comparison.methods import ABLATIONS


@pytest.fixture
def run(digits, tmp_path, monkeypatch):
    model, x, y = digits
    np.savez(tmp_path / "test.npz", x=x.numpy(), y=y.numpy())
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "nets.py").write_text(
        "from torch.nn import *\n"
        "def digits(): return Sequential(Flatten(), Linear(64, 64), ReLU(), Linear(64, 10))"
    )
    monkeypatch.chdir(tmp_path)
    flags = "--model nets.py:digits --checkpoint weights.pt --data test.npz --eps 0.05 --count 20"

    def run(script, more):
        monkeypatch.setattr(sys, "argv", ["", *more.split(), *flags.split()])
        script.main()

    yield run
    logging.disable(logging.NOTSET)


def test_the_comparison_counts_against_a_record(run, tmp_path, capsys):
    record = {"start": 0, "survivors": "0" * 20, "forward": 10**6, "backward": 0}
    (tmp_path / "record.json").write_text(json.dumps(record))
    more = f"--out bench --record record.json --methods default {' '.join(ABLATIONS)}"
    run(compare, more)
    lines = (tmp_path / "bench" / "tables.md").read_text(encoding="utf-8").splitlines()
    rows = {cells[0]: cells[1:] for cells in (line[2:-2].split(" | ") for line in lines[4:])}
    assert list(rows) == ["autoattack", "default", *ABLATIONS]
    count, robust, missed, gained, forward, backward, fewer = rows["default"][:7]
    assert (count, gained) == ("20", "0")
    assert int(missed) == round(float(robust) / 5) > 0
    passes = sum(int(number.replace(",", "")) for number in (forward, backward))
    assert fewer == f"{10**6 / passes:.0f}×"
    assert sum(int(number.replace(",", "")) for number in rows["no-ranking"][4:6]) > passes
    assert (tmp_path / "bench" / "work.png").stat().st_size > 0
    capsys.readouterr()
    run(compare, more)
    assert "seed 0" not in capsys.readouterr().out


def test_every_change_to_the_plan_is_replayed(tmp_path, monkeypatch, capsys):
    flags = f"--seeds 13 14 --models {tmp_path} --out {tmp_path / 'replay'}"
    monkeypatch.setattr(sys, "argv", ["", *flags.split()])
    tuning.main()
    rows = {cells[1]: cells[2:] for cells in map(_cells, capsys.readouterr().out.splitlines()[2:])}
    assert list(rows) == ["the default", *NUMBERS]
    assert rows["no checks"][-2] != rows["the default"][-2]
    logging.disable(logging.NOTSET)


def _cells(line):
    return [cell.strip() for cell in line.split("|")]


def test_an_example_outside_the_ball_breaks_nothing(digits):
    model, x, y = digits
    case = Case(model, x, y, 0.05, "Linf", start=0)
    assert not case.correct(1 - x).equal(case.correct(x))
    assert case.survivors(1 - x).equal(case.correct(x))


def test_the_overhead_is_measured_for_a_search_and_a_fixed_attack(run, capsys):
    run(overhead, "share --repeats 1")
    search, fixed = capsys.readouterr().out.splitlines()
    assert search.startswith("- evaluate")
    assert fixed.endswith("in 29 calls")  # 9 to inspect the model, and then 20 steps
