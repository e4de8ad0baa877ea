import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from safetensors.torch import save_file
from torch import nn
from typer.testing import CliRunner

from jostle.cli import app
from jostle.studies import outcome, tuning
from tests.linear import exact_margins, linear_case

MODEL_FILE = """
import os
import torch
from torch import nn

class Net(nn.Sequential):
    calls = 0

    def forward(self, x):
        Net.calls += 1
        os.environ["CALLS"] = str(Net.calls)
        if os.environ["CALLS"] == os.environ.get("STOP_AT"):
            raise KeyboardInterrupt
        defence = os.environ.get("DEFENCE")
        if defence == "rounding":
            x = x + ((255 * x).round() / 255 - x).detach()
        if defence == "no gradient":
            x = x.detach() + 0 * x
        z = float(os.environ.get("GAIN", 1)) * super().forward(x)
        if defence == "threshold":  # doubtful inputs get a fixed answer
            doubtful = z.topk(2).values.diff().abs() < float(os.environ["THRESHOLD"])
            z = z.where(~doubtful, torch.eye(z.shape[1])[0])
        return z

def load():
    Net.calls = 0
    return Net(nn.Flatten(), nn.Linear(20, {classes})).eval()

def function():
    net = load()
    return lambda x: net(x)
"""


@dataclass
class LinearProject:
    """A linear model on disk, with 60 samples to test on and 20 to tune on."""

    folder: Path
    model: nn.Module
    x: torch.Tensor
    y: torch.Tensor

    @classmethod
    def write(cls, folder, classes, name="net.py"):
        model, x, y = linear_case(classes)
        x = (255 * x).round() / 255
        (folder / name).write_text(MODEL_FILE.format(classes=classes))
        save_file(model.state_dict(), folder / "net.safetensors")
        np.savez(folder / "test.npz", x=x[:60].numpy(), y=y[:60].numpy())
        np.savez(folder / "tune.npz", x=x[60:].numpy(), y=y[60:].numpy())
        return cls(folder, model, x[:60], y[:60])

    @property
    def flags(self):
        (code,) = self.folder.glob("*.py")
        model = ["--model", f"{code}:load", "--checkpoint", self.folder / "net.safetensors"]
        return [*model, "--data", self.folder / "test.npz"]

    @property
    def tuned_flags(self):
        return [*self.flags, "--tune-data", self.folder / "tune.npz", "--seeds", 2]

    def exact_accuracy(self, eps, norm="Linf", count=60):
        margins = exact_margins(self.model, self.x[:count], self.y[:count], eps, norm)
        return pytest.approx(100 * float((margins > 0).double().mean()))


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """With two classes the gradient's sign is constant, so a long enough step is optimal."""
    return LinearProject.write(tmp_path_factory.mktemp("binary"), 2)


@pytest.fixture(scope="session")
def fourway(tmp_path_factory):
    return LinearProject.write(tmp_path_factory.mktemp("fourway"), 4)


@pytest.fixture
def oddly_named(tmp_path):
    (tmp_path / "odd").mkdir()
    return LinearProject.write(tmp_path / "odd", 2, name="<b>$x^$|_.py")


class Studies:
    def __init__(self, out):
        self.out = out

    def invoke(self, name, *flags):
        self.name = name
        return CliRunner().invoke(app, ["study", name, "--out", str(self.out), *map(str, flags)])

    def run(self, name, *flags):
        result = self.invoke(name, *flags)
        assert result.exit_code == 0, (result.output, result.exception)
        return result

    def table(self, key):
        with (self.out / f"{self.name}-{key}.csv").open(encoding="utf-8") as file:
            return [{k: _number(v) for k, v in row.items()} for row in csv.DictReader(file)]


@pytest.fixture
def studies(tmp_path, monkeypatch):
    for name in ("CALLS", "DEFENCE", "GAIN", "STOP_AT"):
        monkeypatch.setenv(name, "1" if name == "GAIN" else "")
    # Writing a figure takes longer than a tiny study, so figures are drawn and then dropped.
    monkeypatch.setattr(outcome, "render", lambda drawing: drawing(Figure()) or {})
    return Studies(tmp_path / "out")


@pytest.fixture
def no_figures(monkeypatch):
    """For tests that repeat a study."""
    monkeypatch.setattr(outcome, "render", lambda drawing: {})


@pytest.fixture
def short_search(monkeypatch):
    """Three step sizes for each rule, in place of seven or ten."""
    monkeypatch.setattr(tuning, "_SIGN_SIZES", (0.5, 1.0, 2.0))
    monkeypatch.setattr(tuning, "_RAW_SIZES", (0.1, 10.0, 1000.0))
    monkeypatch.setattr(tuning, "_MOST_EXTENSIONS", 0)


def _number(text):
    try:
        return float(text)
    except ValueError:
        return text or None
