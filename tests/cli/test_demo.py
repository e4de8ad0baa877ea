import re

import torch
from torch import nn

from jostle import demo
from jostle.attacks import APGD, FAB, Square
from tests.cli.running import run


def test_the_demo_sets_four_attacks_side_by_side_in_cp1252(monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "_EPOCHS", 4)
    monkeypatch.setattr(demo, "_TESTED_ON", 40)
    for attack in (APGD, FAB, Square):
        monkeypatch.setattr(attack, "_length", lambda _: 5)
    report = tmp_path / "δ.html"
    done = run("demo", "--html", report, charset="cp1252")
    assert done.exit_code == 0, done.exception
    table = re.findall(r"^(\S.*?) +([\d.]+)% +(\d+) +([\d,]+) +[\d.]+$", done.stdout, re.MULTILINE)
    names, accuracies, missed, _ = zip(*table, strict=True)
    assert names == ("PGD, 10 steps", "PGD, 100 steps", "AutoAttack", "jostle")
    standing = [round(float(accuracy) * 40 / 100) for accuracy in accuracies]
    assert 0 < standing[-1] <= min(standing[:2])
    assert len({count - int(n) for count, n in zip(standing, missed, strict=True)}) == 1
    assert report.as_uri() in done.stdout
    assert f"{float(accuracies[-1]):.2f}" in report.read_text(encoding="utf-8")


def test_passes_are_counted_forward_and_backward():
    model, x = nn.Linear(2, 2), torch.rand(3, 2, requires_grad=True)

    def attack():
        model(x[:2])
        return torch.autograd.grad(model(x).sum(), x)[0]

    assert demo._metered(model, attack)[1] == 2 + 3 + 3


def test_a_report_that_cannot_be_written_is_refused_first(tmp_path):
    done = run("demo", "--html", tmp_path / "absent" / "report.html")
    assert done.exit_code == 2
    assert "a folder that exists" in done.stderr
