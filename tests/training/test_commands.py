import csv
import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from jostle.cli import app
from jostle.training.learner import Learner


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def arguments(workshop):
    return [
        *("train", "--model", f"{workshop}/net.py:build", "--data", f"{workshop}/train.npz"),
        *("--eps", "8/255", "--steps", "2", "--epochs", "3", "--batch-size", "64", "--std", "0.5"),
    ]


def test_a_killed_run_ends_with_the_same_weights(arguments, tmp_path):
    def launch(kill_at):
        command = [sys.executable, "-m", "jostle", *arguments, "--out", tmp_path / "parts"]
        return subprocess.run(command, env=os.environ | {"KILL_AT": kill_at}, capture_output=True)

    expected = json.loads(run(*arguments, "--out", tmp_path / "whole", "--json").stdout)
    assert launch(kill_at="12").returncode == -9
    resumed = run(*arguments, "--out", tmp_path / "parts", "--json")
    assert "epoch 1 of 3" not in resumed.stderr
    assert json.loads(resumed.stdout) == expected
    for name in ("best.safetensors", "last.safetensors"):
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_the_printed_command_evaluates_the_checkpoint(arguments, workshop, tmp_path):
    command = shlex.split(run(*arguments, "--out", tmp_path).stdout.splitlines()[-1])
    result = json.loads(
        run(*command[1:-1], workshop / "test.npz", "--json", "--effort=quick").stdout
    )
    assert result["settings"]["std"] == [0.5]
    assert result["clean_accuracy"] >= result["robust_accuracy"] > 0.5
    changed = run(*arguments, "--out", tmp_path, "--checkpoint", tmp_path / "best.safetensors")
    assert changed.exit_code == 2
    assert "the weights in --checkpoint differ" in changed.stderr


def test_a_built_in_model_loads_into_evaluate(tmp_path):
    y = np.arange(60) % 2
    x = np.random.default_rng(0).integers(100, size=(60, 32, 32, 3)) + 150 * y[:, None, None, None]
    np.savez(tmp_path / "shades.npz", x=x.astype(np.uint8), y=y)
    flags = [
        "--model",
        "jostle.training:small_cnn",
        "--data",
        tmp_path / "shades.npz",
        "--eps=0.01",
    ]
    run(
        "train",
        *flags,
        "--out",
        tmp_path / "run",
        "--steps=1",
        "--epochs=3",
        "--batch-size=8",
        "--lr=0.01",
    )
    best = tmp_path / "run" / "best.safetensors"
    done = run("evaluate", *flags, "--checkpoint", best, "--limit=6", "--effort=quick", "--json")
    assert json.loads(done.stdout)["robust_accuracy"] == 1


def test_a_raw_rule_needs_its_step(arguments, tmp_path):
    done = run(*arguments, "--out", tmp_path, "--attack", "rgd")
    assert done.exit_code == 2
    assert "needs a --step" in done.stderr


def test_the_study_tunes_both_rules_and_goes_on(workshop, tmp_path, monkeypatch):
    flags = [
        *("study", "training", "--out", tmp_path, "--train-data", workshop / "train.npz"),
        *("--architecture", f"{workshop}/net.py:build", "--steps=1", "--epochs=1", "--seeds=2"),
    ]
    first = run(*flags, "--data", workshop / "test.npz")
    assert first.exit_code == 0, first.stderr
    search, scores = (
        list(csv.DictReader((tmp_path / f"training-{name}.csv").read_text().splitlines()))
        for name in ("search", "accuracy")
    )
    for row, tried in zip(scores, (search[:3], search[3:]), strict=False):
        assert row["α"] == max(tried, key=lambda run: float(run["robust (%)"]))["α"]
        assert 0 < float(row["full evaluation"]) <= float(row["PGD-10"]) <= float(row["clean"])
    pgd, rgd, gain = (float(row["PGD-10"]) for row in scores)
    assert gain == pytest.approx(rgd - pgd)
    assert (tmp_path / "training-curves.png").exists()
    monkeypatch.delattr(Learner, "learn")
    assert run(*flags, "--data", workshop / "test.npz").stdout == first.stdout
    assert "other samples than --data" in run(*flags, "--data", workshop / "train.npz").stderr
