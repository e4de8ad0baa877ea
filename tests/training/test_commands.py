import csv
import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import timm

from jostle.loading import LoadedModel, load_model
from jostle.training import folder
from jostle.training.learner import Learner
from tests.cli.running import run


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
    command = shlex.split(run(*arguments, "--out", tmp_path / "run").stdout.splitlines()[-1])
    result = json.loads(
        run(*command[1:-1], workshop / "test.npz", "--json", "--effort=quick").stdout
    )
    assert result["settings"]["std"] == [0.5]
    assert result["clean_accuracy"] >= result["robust_accuracy"] > 0.5


def test_a_built_in_model_loads_into_evaluate(tmp_path):
    y = np.arange(60) % 2
    x = np.random.default_rng(0).integers(100, size=(60, 8, 8, 3)) + 150 * y[:, None, None, None]
    np.savez(tmp_path / "shades.npz", x=x.astype(np.uint8), y=y)
    flags = ["--model=jostle.training:small_cnn", "--data", tmp_path / "shades.npz", "--eps=0.01"]
    short = ["--steps=1", "--epochs=3", "--batch-size=8", "--lr=0.01"]
    run("train", *flags, *short, "--out", tmp_path / "run")
    best = tmp_path / "run" / "best.safetensors"
    done = run("evaluate", *flags, "--checkpoint", best, "--limit=2", "--effort=quick", "--json")
    assert json.loads(done.stdout)["robust_accuracy"] == 1


def test_fast_training_is_one_step_of_five_quarters(workshop, tmp_path):
    flags = ["train", "--model", f"{workshop}/net.py:build", "--data", workshop / "test.npz"]
    flags += ["--eps=0.1", "--epochs=1", "--batch-size=16", "--out", tmp_path, "--attack=fast"]
    assert "takes one step" in run(*flags, "--steps=10").stderr
    assert run(*flags, "--ema=0.9").exit_code == 0
    settings = json.loads((tmp_path / "training.json").read_text())["settings"]
    parts = [settings[f"the attack's {part}"] for part in ("steps", "update", "start")]
    assert parts == ["1", "SignPGD(step=1.25)", "Uniform()"]
    assert "trades was None and is now 6.0" in run(*flags, "--ema=0.9", "--trades=6").stderr


def test_a_hub_model_gets_a_head_for_the_data(tmp_path, monkeypatch):
    own = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    timm.models.save_for_hf(own, tmp_path / "hub", safe_serialization=True)
    x = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
    np.savez(tmp_path / "ten.npz", x=x, y=np.arange(12) % 10)
    np.savez(tmp_path / "gaps.npz", x=x, y=np.arange(12) * 10)

    np.savez(tmp_path / "keys.npz", x=x, y=np.arange(12) % 10, coarse=np.arange(12) % 3)

    def trained(data, out, *more):
        flags = ["--model", f"timm:{tmp_path / 'hub'}", "--data", tmp_path / data, "--eps=0.01"]
        flags += ["--attack=fast", "--epochs=1", "--batch-size=8", "--out", tmp_path / out]
        done = run("train", *flags, *more)
        assert "Best epoch" in done.stdout, done.stderr
        loaded = load_model(f"timm:{tmp_path / 'hub'}", tmp_path / out / "best.safetensors")
        return loaded.model.model.num_classes, done.stderr

    classes, said = trained("ten.npz", "ten")
    assert classes == 10
    assert "new head for the data's 10 classes" in said
    assert trained("keys.npz", "keys", "--label-column=coarse")[0] == 3
    classes, said = trained("gaps.npz", "gaps")
    assert classes == 1000
    assert "1000 outputs, but the labels end at 110" in said
    with monkeypatch.context() as released:
        released.setattr(folder, "FORMAT_VERSION", 1)
        released.setattr(LoadedModel, "with_classes", lambda self, _: self)
        trained("ten.npz", "old")
    assert trained("ten.npz", "old")[0] == 1000


def test_a_table_trains_and_its_command_prints_in_cp1252(tmp_path):
    rows = [f"{i},{i % 2 * 0.8 + 0.1},{i / 40},{i % 2}" for i in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["δ,a,b,sick", *rows]), encoding="utf-8")
    (tmp_path / "net.py").write_text("import torch\nnet = torch.nn.Linear(2, 2)")
    flags = ["--model", f"{tmp_path}/net.py:net", "--data", f"{tmp_path}/t.csv", "--eps=0.1"]
    flags += ["--label-column=sick", "--ignore-column=δ", "--epochs=5", "--lr=1", "--batch-size=8"]
    done = run("train", *flags, "--out", tmp_path / "run", charset="cp1252")
    assert done.exit_code == 0, done.stderr
    assert "--label-column sick '--ignore-column=\\u03b4'" in done.stdout


def test_a_guessed_column_of_labels_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,Class\n" + "0.1,0.9,1\n0.9,0.1,0\n" * 10)
    (tmp_path / "net.py").write_text("import torch\nnet = torch.nn.Linear(2, 2)")
    flags = ["--model", f"{tmp_path}/net.py:net", "--data", tmp_path / "t.csv", "--eps=0.1"]
    training = ["train", "--epochs=1", "--batch-size=8", "--out", tmp_path / "run"]
    for command in (["evaluate", "--effort=quick"], training):
        assert "from the column 'Class'" in run(*command, *flags).stderr


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        ("--eps 8/255 --step 2/255", "--step 0.25."),
        ("--eps 8/255 --step 10/255 --attack fast", "--step 1.25."),
        ("--eps 0.3 --step 0.01 --steps 40", "--step 0.0333."),
        ("--eps 0.3 --step 0.25", None),
        ("--eps 8/255 --step 0.25 --steps 2", None),
        ("--eps 8/255 --step 0.01 --attack rgd", None),
    ],
)
def test_a_step_in_the_units_of_the_inputs_is_doubted(flags, cure, tmp_path):
    done = run("train", "--model=absent.py:f", "--data=d", "--out", tmp_path, *flags.split())
    assert "no file" in done.stderr
    assert cure in done.stderr if cure else "Warning" not in done.stderr


def test_a_model_that_gives_one_answer_fails_the_command(arguments, tmp_path):
    np.savez(tmp_path / "blank.npz", x=np.zeros((300, 1, 8, 8), "f"), y=np.arange(300) % 10)
    for flags in ([], ["--json"]):  # the second finds the folder finished
        done = run(*arguments, "--data", tmp_path / "blank.npz", "--out", tmp_path / "run", *flags)
        assert done.exit_code == 1
        assert "Warning (one-answer): " in done.stderr
        assert "a tenth of eps" in done.stderr
    assert json.loads(done.stdout)["gives_one_answer"]


def test_a_raw_rule_needs_its_step(arguments, tmp_path):
    done = run(*arguments, "--out", tmp_path, "--attack", "rgd")
    assert done.exit_code == 2
    assert "needs a --step" in done.stderr


def test_the_study_tunes_both_rules_and_goes_on(workshop, tmp_path, monkeypatch):
    flags = [
        *("study", "training", "--out", tmp_path, "--train-data", workshop / "train.npz"),
        "--limit=12",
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
