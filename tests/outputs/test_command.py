"""Criteria, estimators and categories from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jostle
from jostle.cli import app
from jostle.criteria import TopK

CODE = """
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression


def double():
    return lambda x: 2 * x


def estimator():
    rows = pd.read_csv("rows.csv")
    return LogisticRegression().fit(rows.drop(columns="label"), rows.label)


def scores():
    return lambda x: 4 * x


def above_the_mean(outputs, labels):
    return outputs.gather(1, labels[:, None])[:, 0] - outputs.mean(1)


def not_above(outputs, labels):
    return labels + 0.3 - outputs[:, 0]
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("code.py").write_text(CODE)


def run(words, code=0):
    done = CliRunner().invoke(app, words.split())
    assert done.exit_code == code, done.output
    return done


def figure(flags):
    return json.loads(run(f"evaluate {flags} --json --quiet").stdout)


@pytest.mark.parametrize(
    ("criterion", "share"), [("tolerance(value=0.3)", 0.25), ("code.py:not_above", 0.5)]
)
def test_regression_from_a_table_with_decimal_commas(criterion, share):
    x = np.linspace(0.2, 0.8, 20)
    rows = pd.DataFrame({"size": x, "label": 2 * x + np.resize([-0.25, -0.15, 0.05, 0.25], 20)})
    rows.to_csv("rows.csv", sep=";", decimal=",", index=False)
    flags = f"--model code.py:double --data rows.csv --eps 0.1 --criterion {criterion}"
    assert figure(f"{flags} --out run")["robust_accuracy"] == share
    assert "0 failed" in run("verify run").stdout


def test_several_labels_from_an_archive():
    x = np.array([[0.1, 0.9], [0.45, 0.9], [0.8, 0.2], [0.2, 0.55]], np.float32)
    np.savez("rows.npz", x=x, y=x > 0.5)
    found = figure("--model code.py:double --data rows.npz --eps 0.1 --criterion Threshold(1)")
    assert found["robust_accuracy"] == 0.5
    top = "--model code.py:double --data rows.npz --eps 0.1 --criterion"
    assert "takes one of" in run(f"evaluate {top} top5", code=2).output
    assert "--source-classes" in run(f"evaluate {top} TopK(1) --source-classes 1", code=2).output


@pytest.fixture
def colours():
    """Three named classes, each of which leads by 0.4, 0.2 and 0.05 in a row of its own."""
    leads = np.concatenate([0.3 + lead * np.eye(3) for lead in (0.4, 0.2, 0.05)])
    rows = pd.DataFrame(leads, columns=list("bgr")).assign(label=["blue", "green", "red"] * 3)
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.mark.parametrize(
    ("criterion", "standing"),
    [("TopK(2)", 6), ("ConfidentMistake(0.9)", 9), ("code.py:above_the_mean", 6)],
)
def test_a_criterion_takes_classes_by_name(colours, criterion, standing):
    flags = f"--model code.py:scores --data rows.csv --eps 0.05 --criterion {criterion}"
    assert figure(f"{flags} --effort quick")["verdict_counts"]["survived"] == standing


def test_a_missing_class_does_not_shift_the_labels_under_a_criterion(colours):
    rows = colours[colours.label != "blue"]
    with pytest.raises(jostle.InputError, match=r"2 classes .* the model has 3,"):
        jostle.evaluate(
            lambda x: 4 * x, (rows[list("bgr")], rows.label), eps=0.05, criterion=TopK(2)
        )


def test_verify_with_ones_own_model_runs_no_code_that_the_run_names(colours):
    Path("theirs.py").write_text(f"{CODE}\nopen('ran', 'w').close()")
    flags = "--model theirs.py:scores --data rows.csv --eps 0.05 --effort quick --out run"
    figure(f"{flags} --criterion theirs.py:above_the_mean")
    Path("ran").unlink()
    assert "Give --criterion" in run("verify run --model code.py:scores", code=2).output
    own = "--model code.py:scores --criterion code.py:above_the_mean"
    assert "3 examples checked, 0 failed" in run(f"verify run {own}").stdout
    assert not Path("ran").exists()
    assert "true class" not in Path("run/report.html").read_text()


def test_an_estimator_with_a_category():
    colour = np.resize(["red", "green", "blue"], 60)
    rows = pd.get_dummies(pd.DataFrame({"size": np.linspace(0, 1, 60), "colour": colour}))
    rows.assign(label=np.where(colour == "red", 7, 3)).to_csv("rows.csv", index=False)
    flags = "--model code.py:estimator --data rows.csv --eps 0.01"
    assert figure(flags)["robust_accuracy"] == 1
    assert figure(f"{flags} --one-hot colour --out run")["robust_accuracy"] == 0
    assert "60 examples checked, 0 failed" in run("verify run").stdout
