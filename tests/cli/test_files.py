"""A user's files, limits and exit codes, from the command line."""

import json
import shutil

import numpy as np
import pytest
import torch

import jostle
from jostle.errors import InputError
from tests.cli.running import run
from tests.data.files import write_images

# Class 1 wins where a > b, so under L∞ a row stands if |a - b| > 2 eps.
MODEL = """
import os, numpy as np, torch
calls = 0

def load():
    def model(x):
        global calls
        calls += 1
        if calls == 40:
            exec(os.environ.get("MISHAP", ""))
        return x.flatten(1) @ torch.tensor([[0.0, 1], [1, 0]])
    return model
"""
X = np.random.default_rng(0).integers(10, 90, (60, 2)) / 100
Y = (X[:, 0] > X[:, 1]).astype(int)
ROBUST = np.mean(abs(X[:, 0] - X[:, 1]) > 0.105)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "net.py").write_text(MODEL)
    np.savez("d.npz", x=X, y=Y)
    words = ["--model", "net.py:load", "--data", "d.npz", "--eps", 0.0525, "--effort", "quick"]
    return lambda *flags: run("evaluate", *words, "--batch-size", 2, "--quiet", *flags)


def test_a_table_of_features_is_evaluated_and_verified(evaluate, tmp_path):
    rows = [f"{i};{a};{b};5;{y}".replace(".", ",") for i, (a, b, y) in enumerate(np.c_[X, Y])]
    (tmp_path / "t.csv").write_text("\n".join(["id;a;b;cost;fraud", *rows]))
    flags = ["--data", "t.csv", "--label-column", "fraud"]
    assert "3 features: 'a', 'b', 'cost'" in evaluate(*flags).stderr
    summary = json.loads(evaluate(*flags, "--ignore-column", "cost", "--out", "r", "--json").stdout)
    assert summary["robust_accuracy"] == pytest.approx(ROBUST)
    assert "unread-columns" in [warning["code"] for warning in summary["warnings"]]
    assert run("verify", "r").exit_code == 0


def test_data_that_changes_under_a_run_spoils_nothing(evaluate, monkeypatch):
    shutil.copy("d.npz", "kept.npz")
    monkeypatch.setenv(
        "MISHAP", "d = dict(np.load('d.npz')); np.savez('d', x=1 - d['x'], y=d['y'])"
    )
    stopped = evaluate("--out", "r")
    assert (stopped.exit_code, stopped.stdout) == (2, "")
    assert "d.npz changed" in stopped.stderr
    monkeypatch.delenv("MISHAP")
    shutil.copy("kept.npz", "d.npz")
    summary = json.loads(evaluate("--out", "r", "--json").stdout)
    assert summary["robust_accuracy"] == pytest.approx(ROBUST)


def test_the_summary_counts_files_that_were_left_out(evaluate, tmp_path):
    write_images(tmp_path / "set", ["0/a.png", "1/b.png", "1/c.heic"], (1, 2))
    assert "1 file of the data was left out: '1/c.heic'" in evaluate("--data", "set").stdout


@pytest.mark.parametrize("mishap", ["raise KeyError('\\x1b[2J')", "raise SystemExit(0)"])
def test_an_exception_in_the_model_has_its_own_code(evaluate, monkeypatch, mishap):
    monkeypatch.setenv("MISHAP", mishap)
    done = evaluate("--fail-under", "0.1")
    assert done.exit_code == 4
    assert 'net.py", line' in done.stderr


def test_names_in_errors_stay_text(evaluate, tmp_path):
    write_images(tmp_path / "set", ["\x1b[2Ja/1.png", "b/1.png", "c/1.png"], (1, 2))
    for flags in (["--data", "set"], ["--data", "\x1b[2Ja.npz"]):
        done = evaluate(*flags)
        assert done.exit_code == 2
        assert "\x1b" not in done.stderr
        assert r"\x1b[2Ja" in done.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", 10**23),
        ("batch_size", 10**20),
        ("draws", 10**9),
        ("audit", 10**23),
        ("max_passes", 10**400),
        ("radii", [i / 10**6 for i in range(10_000)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_are_refused_before_any_work(evaluate, name, value):
    text = ",".join(map(str, value)) if name == "radii" else value
    done = evaluate(f"--{name.replace('_', '-')}", text)
    assert done.exit_code == 2
    assert "can be at most" in done.stderr
    with pytest.raises(InputError, match=f"{name} is .* can be at most"):
        jostle.evaluate(None, (X, Y), eps=0.05, **{name: value})


def test_the_limits_themselves_run():
    most = {"seed": 2**64 - 1, "batch_size": 10**6, "max_passes": 10**18}
    result = jostle.evaluate(lambda x: x.flip(1), (torch.tensor(X), Y), eps=0.0525, **most)
    assert result.robust_accuracy == pytest.approx(ROBUST)
