import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jostle
from jostle.data.samples import Tensors
from tests.cli.running import run
from tests.reference import SHARED, needs_shared


@pytest.fixture(scope="module")
def expected(digits):
    model, x, y = digits
    return jostle.evaluate(model, (x, y), eps=32 / 255, effort="quick")


def test_json_is_alone_on_standard_output(arguments, expected):
    done = run(*arguments, "--effort", "quick", "--json")
    summary = json.loads(done.stdout)
    assert summary["robust_accuracy"] == expected.robust_accuracy
    assert summary["clean_accuracy"] == expected.clean_accuracy
    assert "sweep" in done.stderr
    assert "chatter" in done.stderr


def test_a_run_is_summarised_verified_and_compared(arguments, expected, tmp_path):
    arguments = [*arguments, "--effort", "quick"]
    done = run(*arguments, "--out", tmp_path / "a", "--csv", tmp_path / "rows.csv", "--quiet")
    assert f"{expected.robust_accuracy:.2%}" in done.stdout
    assert "upper bound" in done.stdout
    assert "sweep" not in done.stderr
    with (tmp_path / "rows.csv").open(newline="") as file:
        assert tuple(row["verdict"] for row in csv.DictReader(file)) == expected.verdicts
    verified = run("verify", tmp_path / "a", "--json")
    assert json.loads(verified.stdout) == {
        "checked": expected.verdicts.count("broken"),
        "failed": [],
    }
    run(*arguments, "--out", tmp_path / "b", "--max-passes", 500)
    compared = run("compare", tmp_path / "a", tmp_path / "b")
    assert compared.exit_code == 0
    assert f"{expected.robust_accuracy:.2%}" in compared.stdout


def test_a_mask_radii_and_a_limit(arguments, tmp_path):
    np.save(tmp_path / "mask.npy", np.eye(8, dtype=bool)[None])
    flags = ["--mask", tmp_path / "mask.npy", "--radii", "8/255,16/255", "--limit", 50]
    run(*arguments, *flags, "--eight-bit", "--effort", "quick", "--out", tmp_path / "run")
    result = jostle.load_result(tmp_path / "run")
    assert result.count == 50
    assert [round(255 * point.eps) for point in result.curve] == [8, 16, 32]
    assert result.robust_accuracy > result.clean_accuracy - 0.2
    assert run("verify", tmp_path / "run").exit_code == 0


@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [
        (["--fail-under", "10%"], 0, ""),
        (["--fail-under", "0.9"], 1, "< 0.9"),
        (["--fail-under", "0.1", "--max-passes", "500"], 1, "partial"),
    ],
)
def test_fail_under(arguments, flags, code, reason):
    done = run(*arguments, "--effort", "quick", *flags)
    assert done.exit_code == code
    assert reason in done.stderr


def test_fail_under_fails_an_unreliable_run(project, tmp_path):
    (tmp_path / "centred.py").write_text(
        "def load(): return lambda x: (x - x.mean(0)).flatten(1)[:, 20:30]"
    )
    flags = ["--data", project / "digits.npz", "--eps", "0", "--fail-under", "0"]
    done = run("evaluate", "--model", f"{tmp_path}/centred.py:load", *flags)
    assert done.exit_code == 1
    assert "unreliable" in done.stderr


def test_fail_under_fails_a_detector_that_rejects_nearly_everything(tmp_path):
    (tmp_path / "wary.py").write_text(
        "import torch\ndef load(): return lambda x: torch.cat([x[:, :2], 4 * x[:, 2:]], 1)"
    )
    x = np.tile(np.float32([0.9, 0.1, 0.9]), (100, 1))
    x[0, 2] = 0
    np.savez(tmp_path / "rows.npz", x=x, y=np.zeros(100, np.int64))
    flags = ["--data", tmp_path / "rows.npz", "--eps", "0.01", "--reject", "2", "--json"]
    done = run("evaluate", "--model", f"{tmp_path}/wary.py:load", *flags, "--fail-under", "50%")
    summary = json.loads(done.stdout)
    assert (done.exit_code, summary["robust_accuracy"]) == (1, 1)
    assert [w["code"] for w in summary["warnings"] if w["unreliable"]] == ["mostly-rejected"]
    assert "unreliable" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--eps", "8"], "did you mean 8/255"),
        (["--eps", "8/0"], "such as 0.5 or 8/255"),
        (["--bounds", "1"], "two numbers"),
        (["--time", "soon"], "90s, 10m or 2h"),
        (["--fail-under", "45"], "45%"),
        (["--data", "nowhere.npz"], "nowhere.npz"),
        (["--mask", "nowhere.npy"], "numpy.save"),
        (["--html", "nowhere/page.html"], "folder that exists"),
        (["--model", "timm:resnet18", "--mean", "0.5"], "normalises its own"),
    ],
)
def test_bad_flags_exit_with_2_and_a_message(arguments, flags, message):
    done = run(*arguments, *flags)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


WITHOUT_PYTORCH = """
import sys
from tests.cli.running import run

assert "--eps" in run("evaluate", "--help").stdout
for words in (
    "evaluate --model m:f --data d --eps 0.1 --time soon",
    "evaluate --model m:f --data d --eps 0.1 --html same --csv same",
    "train --model m:f --data d --eps x --out o",
    "transfer --source m:f --data d --eps 0.1",
    "study rgd-rules --out o --eps x",
):
    done = run(*words.split())
    assert (done.exit_code, done.stderr[:8]) == (2, "jostle: "), done.stderr
assert "torch" not in sys.modules
"""


def test_help_and_typing_errors_do_not_import_pytorch():
    subprocess.run(
        [sys.executable, "-c", WITHOUT_PYTORCH], cwd=Path(__file__).parents[2], check=True
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"layout": "auto", "limit": 200}, {"source_classes": list("0123456789")}],
)
def test_verify_finds_what_the_stored_sources_name(digits, project, tmp_path, options):
    """These are the keys that earlier releases stored."""
    model, x, y = digits
    data = Tensors(x, y)
    data.sources = {
        "model": f"{project}/net.py:load",
        "checkpoint": f"{project}/net.safetensors",
        "data": f"{project}/digits.npz",
        "data_options": options,
        "attack_specs": ["/gone.py:attack"],
        "examples_file": "/gone.npy",
        "command": ["jostle", "evaluate"],
    }
    attack = jostle.attacks.pgd(steps=1)
    result = jostle.evaluate(model, data, eps=0.1, effort="none", attacks=[attack], out=tmp_path)
    assert (
        f"{result.verdicts.count('broken')} examples checked, 0 failed"
        in run("verify", tmp_path).stdout
    )


@needs_shared
def test_a_hub_model_by_name_on_class_folders():
    flags = ["--data", SHARED / "data" / "imagenet_sample", "--limit", 2, "--effort", "quick"]
    done = run("evaluate", "--model", "timm:resnet18.a1_in1k", "--eps", "4/255", *flags, "--json")
    summary = json.loads(done.stdout)
    assert summary["clean_accuracy"] >= 0.5
    assert summary["robust_accuracy"] == 0


@pytest.mark.parametrize("command", [[], ["evaluate"]])
def test_help_shows_no_value_after_a_switch(command):
    done = run(*command, "--help")
    assert (done.exit_code, "<bool>" in done.output, "--no-" in done.output) == (0, False, False)
