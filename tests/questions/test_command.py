"""The questions as flags: the same verdicts as from Python, in a folder that verifies."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import jostle
from tests.cli.running import run
from tests.linear import linear_case

BUILD = """
from torch import nn
def build():
    return nn.Sequential(nn.Flatten(), nn.Linear({}, 5)).eval()
"""


def evaluated(folder, model, data, flags):
    (folder / "net.py").write_text(BUILD.format(model[1].in_features))
    save_file(model.state_dict(), folder / "net.safetensors")
    sources = ["--model", f"{folder / 'net.py'}:build", "--checkpoint", folder / "net.safetensors"]
    usual = ["--effort", "quick", "--quiet", "--json", "--out", folder / "run"]
    outcome = run("evaluate", *sources, "--data", folder / data, *usual, *flags)
    assert outcome.exit_code == 0, outcome.output
    result, check = jostle.load_result(folder / "run"), run("verify", folder / "run", "--json")
    assert json.loads(check.stdout) == {"checked": result.verdicts.count("broken"), "failed": []}
    assert "broken" in result.verdicts
    return result


def test_a_table_with_named_columns_a_target_and_source_classes(tmp_path):
    model, x, y = linear_case(shape=(4,))
    x[:, 1] = x[:, 1].round()
    frame = pd.DataFrame(x.double().numpy(), columns=["age", "cards", "income", "debt"])
    frame.assign(label=y.numpy()).to_csv(tmp_path / "table.csv", index=False)
    flags = (
        "--eps age=0.3,cards=1,income=0.3,debt=0.3 --fixed age --integer cards "
        "--bounds cards=0:1,debt=0: --targets 2 --source-classes 0,1,2"
    )
    result = evaluated(tmp_path, model, "table.csv", flags.split())
    expected = jostle.evaluate(
        model,
        (frame[(y < 3).numpy()], y[y < 3]),
        eps=[[0, 1, 0.3, 0.3]],
        integer=["cards"],
        bounds={"cards": (0, 1), "debt": (0, None)},
        targets=2,
        effort="quick",
    )
    assert result.verdicts == expected.verdicts
    assert "labelled 0, 1, 2" in result.settings["selection"]


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--patch 1x2 --reject 3,4", {"patch": (1, 2), "reject": [3, 4]}),
        ("--norm l0 --smallest", {"norm": "L0", "smallest": True}),
        ("--eps 0.1 --targets {}/targets.npy", {"eps": 0.1, "targets": torch.arange(20) % 5}),
    ],
)
def test_flags_ask_what_arguments_do(tmp_path, flags, arguments):
    model, x, y = linear_case(shape=(1, 4, 5), count=30)
    np.savez(tmp_path / "data.npz", x=x.numpy(), y=y.numpy())
    np.save(tmp_path / "targets.npy", np.arange(30) % 5)
    result = evaluated(
        tmp_path, model, "data.npz", [*flags.format(tmp_path).split(), "--limit", 20]
    )
    expected = jostle.evaluate(model, (x[:20], y[:20]), effort="quick", **arguments)
    assert (result.verdicts, result.question) == (expected.verdicts, expected.question)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--smallest --fail-under 0.5", "at one radius"),
        ("--patch big", "such as 5"),
        ("--eps 1 --bounds age=3", "18:90"),
        ("--eps 1 --fixed age --mask m.npy", "one of them"),
    ],
)
def test_a_faulty_question_is_refused_before_anything_is_loaded(flags, message):
    outcome = run("evaluate", "--model", "absent.py:f", "--data", "absent.npz", *flags.split())
    assert outcome.exit_code == 2
    assert message in outcome.output


def test_a_mask_and_bounds_for_each_sample_are_cut_with_the_data(tmp_path):
    model, x, y = linear_case(shape=(6,), count=20)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    allowed = torch.arange(20)[:, None] % 6 != torch.arange(6)
    np.save(tmp_path / "mask.npy", allowed)
    np.save(tmp_path / "bounds.npy", torch.stack([x, x + 1]))
    files = ["--mask", tmp_path / "mask.npy", "--bounds", tmp_path / "bounds.npy"]
    chosen = y == y[-1]
    flags = ["--eps", 0.5, "--source-classes", int(y[-1]), *files]
    for rows, examples in evaluated(tmp_path, model, "data.npz", flags).examples():
        change = examples - x[chosen][rows]
        assert (change >= 0).all()
        assert not change[~allowed[chosen][rows]].any()
