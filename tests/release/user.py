"""What a user did with release 0.1.0, and does again with this one."""

import csv
import io
import json
import runpy
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from matplotlib.figure import Figure

import jostle
from tests.release import net
from tests.release.net import STORED

EPS = 0.08
CALLS = {
    "finished": {"eps": EPS, "radii": (0.02, 0.05), "audit": 1},
    "limited": {"eps": EPS},
    "interrupted": {"eps": EPS},
}
"""By run folder, the arguments of `jostle.evaluate`, less the limit that stopped it."""

SEARCH_4 = {
    "finished": (
        net.load,
        {"eps": EPS, "radii": (0.05,), "audit": 1, "attacks": [jostle.Attack()]},
    ),
    "limited": (net.load, {"eps": EPS}),
    "interrupted": (net.load, {"eps": EPS}),
    "grown": (net.load, {"eps": EPS, "effort": "quick"}),
    "smallest": (net.load, {"norm": "L2", "smallest": True, "effort": "quick"}),
    "targeted": (net.load, {"eps": 0.15, "targets": 1, "effort": "quick"}),
    "random": (net.noisy, {"eps": EPS, "effort": "quick", "draws": 2}),
}
"""Likewise with the model, for the release whose search had version 4."""

SEARCH_5 = {
    "finished": (net.load, {"eps": EPS, "radii": (0.05,), "effort": "quick"}),
    "limited": (net.load, {"eps": EPS}),
    "targeted": SEARCH_4["targeted"],
}

ON_DATA = f"--data stored/test.npz --eps {EPS} --device cpu --quiet"
MODEL = "--model net.py:load"
SOURCES = "--source net.py:load --source net.py:other"
TRANSFER = f"transfer {SOURCES} {ON_DATA} --attack rgd --step 2 --json"
STUDY = f"study tmifpe-losses {MODEL} {ON_DATA} --steps 20 --autoattack-limit 0"


def data():
    with np.load(STORED / "test.npz") as arrays:
        return torch.tensor(arrays["x"]), torch.tensor(arrays["y"])


def adversary(model):
    """The standard ensemble, shortened as scripts shorten it."""
    tool = jostle.AutoAttack(model, "Linf", EPS, seed=0, verbose=False)
    tool.apgd.n_iter = tool.apgd_targeted.n_iter = tool.fab.n_iter = 10
    tool.apgd_targeted.n_target_classes = tool.fab.n_target_classes = 3
    tool.square.n_queries = 30
    return tool


def command(line, *more):
    """Run `python -m jostle` in this process and this folder. Figures are left blank, for speed."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        chdir(Path(__file__).parent),
        patch.object(sys, "argv", ["jostle", *line.split(), *map(str, more)]),
        patch.object(sys, "path", list(sys.path)),
        patch.object(Figure, "savefig"),
        torch.random.fork_rng(devices=[]),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            runpy.run_module("jostle", run_name="__main__")
        except SystemExit as stop:
            code = stop.code or 0
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def output(line, *more):
    done = command(line, *more)
    assert done.code == 0, f"jostle {line}: {done.err}"
    return done.out


def read_json(path):
    return json.loads(path.read_bytes())


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
