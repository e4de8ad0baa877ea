import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from jostle import InputError
from jostle.attacks import rgd
from jostle.data.pictures import resize_and_crop
from jostle.loading import LoadedModel
from jostle.transfer import adapted
from tests.cli import running
from tests.linear import exact_margins, linear_case

MODEL_FILE = """
from torch import nn

def build():
    print("chatter from the user's code")
    return nn.Sequential(nn.Flatten(), nn.Linear(20, 2))
"""
A, B = "net.py:build=a.safetensors", "net.py:build=epoch=1.safetensors"


def run(*words):
    return running.run(*words, "--data", "test.npz", "--eps", "0.05")


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (a, x, y), b = linear_case(classes=2, count=120), linear_case(classes=2, seed=1)[0]
    Path("net.py").write_text(MODEL_FILE)
    save_file(a.state_dict(), "a.safetensors")
    save_file(b.state_dict(), "epoch=1.safetensors")
    np.savez("test.npz", x=x[:80].numpy(), y=y[:80].numpy())
    np.savez("tune.npz", x=x[80:].numpy(), y=y[80:].numpy())
    return a, b, x[:80], y[:80]


def test_json_and_tables_give_the_exact_rates(case):
    a, b, x, y = case
    exact = [int((exact_margins(model, x, y, 0.05) < 0).sum()) for model in (a, b)]
    summary = json.loads(run("transfer", "--source", A, "--source", B, "--json").stdout)
    assert [p["success"]["successes"] for p in summary["pairs"] if p["white_box"]] == exact
    assert summary["clean_accuracy"][A]["value"] == 0.9
    assert f"{100 * exact[0] / 80:.1f} [" in run("transfer", "--source", A, "--target", B).stdout
    assert f"on {A} + {B}" in run("transfer", "--source", A, "--source", B, "--ensemble").stdout


def test_one_model_is_refused(case):
    done = run("transfer", "--source", A, "--target", A)
    assert done.exit_code == 2
    assert "needs two models" in done.stderr


def test_a_hub_model_scales_to_its_own_size(monkeypatch):
    hub = LoadedModel(lambda x: x.shape[2:], resize_and_crop((12, 10), 16))
    monkeypatch.setattr(adapted, "load_model", lambda *_: hub)
    assert adapted.load_adapted("timm:any").model(torch.rand(1, 3, 30, 30)) == (12, 10)


def test_classes_in_another_order_are_refused():
    orders = {"a": ["cat", "dog"], "b": ["dog", "cat"]}
    with pytest.raises(InputError, match="another order"):
        adapted.check_class_order(orders)


def test_the_study_reports_each_rule_at_its_best_step(case):
    _, b, x, y = case
    model = ["--model", "net.py:build", "--checkpoint", "a.safetensors", "--target", B]
    done = run("study", "transfer", *model, "--tune-data=tune.npz", "--seeds=2", "--out=out")
    assert done.exit_code == 0, done.stderr
    search, everything, correct = (
        list(csv.DictReader(Path(f"out/transfer-{name}.csv").read_text().splitlines()))
        for name in ("search", "all", "correct")
    )
    tried = [row for row in search if row["rule"] == "RGD"]
    (chosen,) = (row for row in tried if row["chosen"])
    assert float(chosen["mean success (%)"]) == max(float(row["mean success (%)"]) for row in tried)
    fooled = b(rgd(step=float(chosen["α"]) / 128, steps=10)(case[0], x, y, eps=0.05)).argmax(1) != y
    right = b(x).argmax(1) == y
    assert float(everything[1]["RGD"]) == pytest.approx(100 * fooled.double().mean())
    assert float(correct[1]["RGD"]) == pytest.approx(100 * fooled[right].double().mean())
    exact = 100 * (exact_margins(case[0], x, y, 0.05) < 0).double().mean()
    assert float(everything[0]["PGD"]) == pytest.approx(exact)
    assert Path("out/transfer-success.png").exists()
