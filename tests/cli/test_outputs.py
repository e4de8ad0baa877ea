"""No output replaces an input, and no user's text acts on the terminal."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.cli.running import run
from tests.data.files import write_images

MODEL = """
import warnings
from torch import nn
from overwritable_layers import SIZE

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(SIZE, 2))

def noisy():
    warnings.warn("about \\x1b[2J")
    return build()
"""
EVALUATE = (
    "evaluate --model net.py:build --checkpoint w.safetensors --data d.csv --eps 0.01 "
    "--effort quick"
)
ESCAPE = "\x1b[2J"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder, with every kind of input, links to some, and a finished run."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        Path("net.py").write_text(MODEL)
        Path("overwritable_layers.py").write_text("SIZE = 3")
        save_file({"1.weight": torch.eye(2, 3), "1.bias": torch.zeros(2)}, "w.safetensors")
        Path("d.csv").write_text("a,b,c,label\n" + "0.9,0.1,0,0\n0.1,0.9,0,1\n" * 10)
        write_images(folder / "set", ["0/a.png", "1/b.png"], (1, 1))
        write_images(folder / "far", ["c.png"], (1, 1))
        Path("list.csv").write_text("file,label\nset/0/a.png,0\nset/1/b.png,1\n")
        Path("set/1/c.png").symlink_to(folder / "far/c.png")
        Path("soft").symlink_to("d.csv")
        Path("here").symlink_to(".")
        os.link("d.csv", "hard")
        for name in ("other.py", "a.npy", "names.txt", "1.parquet", "t10k-labels-idx1-ubyte"):
            Path(name).write_text("never read")
        assert run(*EVALUATE.split(), "--out", "run").exit_code == 0
        shutil.copytree("run", "twin")
        yield folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(home, words, cure="Choose another path"):
    before = contents(home)
    done = run(*words)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cure in done.stderr
    assert contents(home) == before


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--csv {path}" for path in ("d.csv", "set/../d.csv", "soft", "hard", "here/d.csv")),
        "--data soft --csv d.csv",
        "--csv ~/d.csv",
        "--html w.safetensors",
        "--html net.py",
        "--html overwritable_layers.py",
        "--model other:build --html other.py",
        *(f"--{flag} other.py:f --html other.py" for flag in ("attack", "surrogate")),
        *(f"--{flag} a.npy --csv a.npy" for flag in ("examples", "mask", "targets", "bounds")),
        "--classes names.txt --csv names.txt",
        "--data set --html set/0/a.png",
        "--data set --html far/c.png",
        "--data list.csv --channels 3 --limit 1 --html set/0/a.png",
        "--data list.csv --channels 3 --limit 1 --html set/1/b.png",
        "--data *.parquet --csv 1.parquet",
        "--data t10k-images-idx3-ubyte --csv t10k-labels-idx1-ubyte",
        "--data run/samples.csv --out run",
        "--html new --csv here/new",
        "--html New --csv new",
        "--html new --out new",
        "--out new --csv new/report.html",
    ],
)
def test_evaluate_overwrites_nothing_that_it_needs(home, monkeypatch, flags):
    monkeypatch.setenv("HOME", str(home))
    assert_refused(home, f"{EVALUATE} {flags}".split())


def test_every_file_of_a_run_is_protected(home):
    for path in filter(Path.is_file, Path("run").rglob("*")):
        flag = "--html" if path.name == "samples.csv" else "--csv"
        assert_refused(home, [*EVALUATE.split(), "--out", "here/run", flag, path])


@pytest.mark.parametrize("flags", ["--table twin/samples.csv", "--table t.md --table here/t.md"])
def test_compare_overwrites_nothing_that_it_needs(home, flags):
    assert_refused(home, f"compare run twin {flags}".split())


def test_train_overwrites_nothing_that_it_needs(home):
    train = "train --model net.py:build --data d.csv --eps 0.1 --batch-size 4 --epochs 1 --out"
    assert_refused(home, f"{train} .".split(), "new or empty folder")
    run(*train.split(), "trained")
    assert_refused(home, f"{train} trained --checkpoint here/trained/last.safetensors".split())
    assert_refused(home, f"{train} trained --checkpoint w.safetensors".split(), "checkpoint differ")


def test_earlier_outputs_are_replaced_also_in_the_folders_of_data_and_run(home):
    shutil.copytree("set", "own")
    flags = ["--data", "own", "--channels", 3, "--out", "own/.run"]
    flags += ["--html", "own/.run/report.html", "--csv", "own/.run/mine.csv"]
    for _ in range(2):
        done = run(*EVALUATE.split(), *flags)
        assert done.exit_code == 0, done.stderr
    assert Path("own/.run/mine.csv").read_text() == Path("own/.run/samples.csv").read_text()


def test_a_users_text_stays_text(home):
    shutil.copy("net.py", f"{ESCAPE}.py")
    np.savez(f"{ESCAPE}.npz", x=np.eye(3, dtype="f")[[0, 1] * 10], y=[0, 1] * 10)
    given = f"--data {ESCAPE}.npz --eps 0.01"
    for words, code in {
        f"{EVALUATE} --out {ESCAPE}run": 0,
        f"{EVALUATE} --model net.py:noisy": 0,
        f"{EVALUATE} --data {ESCAPE}.csv": 2,
        f"{EVALUATE} --csv {ESCAPE}/rows.csv": 2,
        f"{EVALUATE} --{ESCAPE}": 2,
        f"verify run --model {ESCAPE}.py:build": 0,
        f"compare run {ESCAPE}run --name a --name {ESCAPE}": 0,
        f"transfer --source net.py:build --target {ESCAPE}.py:build {given}": 0,
        f"train --model net.py:build {given} --batch-size 4 --epochs 3 --out {ESCAPE}out": 0,
        f"demo --html {ESCAPE}/page.html": 2,
    }.items():
        done = run(*words.split())
        assert done.exit_code == code, done.stderr
        assert "\x1b" not in done.stdout + done.stderr, words
        assert r"\x1b[2J" in done.stdout + done.stderr, words
