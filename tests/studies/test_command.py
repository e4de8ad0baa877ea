import os
import shutil
from dataclasses import fields
from inspect import signature

import pytest
import torch
from markdown_it import MarkdownIt

from jostle.cli.study import study
from jostle.data.samples import Tensors
from jostle.studies.cache import Cache
from jostle.studies.options import Options
from jostle.studies.study import Study

pytestmark = pytest.mark.usefixtures("no_figures")

QUICK = ("--eps", 0.05, "--steps", 3, "--autoattack-limit", 0)


def calls():
    return int(os.environ["CALLS"])


def test_every_flag_is_an_option():
    flags = set(signature(study).parameters) - {"name", "out", "quiet"}
    assert flags == {field.name for field in fields(Options)}


def test_an_interrupted_study_goes_on(studies, fourway, monkeypatch):
    studies.run("tmifpe-losses", *fourway.flags, *QUICK)
    whole, wanted = calls(), studies.table("accuracy")
    shutil.rmtree(studies.out)
    monkeypatch.setenv("STOP_AT", str(whole * 3 // 4))
    assert studies.invoke("tmifpe-losses", *fourway.flags, *QUICK).exit_code == 130
    monkeypatch.setenv("STOP_AT", "")
    studies.run("tmifpe-losses", *fourway.flags, *QUICK)
    assert calls() < whole / 2
    assert studies.table("accuracy") == wanted
    for path in studies.out.glob("measurements/*.safetensors"):
        path.write_bytes(b"damaged")
    studies.run("tmifpe-losses", *fourway.flags, *QUICK)
    assert (calls(), studies.table("accuracy")) == (whole, wanted)


@pytest.mark.parametrize("change", [("--eps", 0.06), ("--norm", "L2"), ("--limit", 59), "code"])
def test_nothing_is_reused_for_another_question(studies, fourway, monkeypatch, change):
    studies.run("tmifpe-losses", *fourway.flags, *QUICK)
    whole = calls()
    if change == "code":
        change = ()
        monkeypatch.setenv("GAIN", "2")
    studies.run("tmifpe-losses", *fourway.flags, *QUICK, *change)
    assert calls() > 0.8 * whole


def test_the_batch_size_does_not_change_a_result(studies, fourway):
    flags = (*fourway.tuned_flags, "--eps", 0.05, "--steps", 2)
    studies.run("rgd-steps", *flags)
    wanted = studies.table("steps")
    shutil.rmtree(studies.out)
    studies.run("rgd-steps", *flags, "--batch-size", 25)
    for column in ("robust accuracy (%)", "on the boundary (%)"):
        assert [row[column] for row in studies.table("steps")] == [row[column] for row in wanted]


@pytest.mark.parametrize(("limit", "sizes"), [(None, (80, 20)), (30, (30, 20)), (95, (80, 20))])
def test_tuning_samples_are_never_tested_on(limit, sizes):
    data = Tensors(torch.arange(100.0)[:, None], torch.arange(100) * 7 % 10)
    parts = Study(Options(limit=limit, tune_limit=1000), *[None] * 4).split(data, None)
    tested, tuning = (set(part.inputs(torch.arange(len(part)))[:, 0].tolist()) for part in parts)
    assert (len(tested), len(tuning)) == sizes
    assert not tested & tuning


def test_a_models_name_stays_text(studies, oddly_named):
    assert "<b>$x^$|_.py" in studies.run("tmifpe-scale", *oddly_named.flags).stdout
    page = MarkdownIt().render((studies.out / "tmifpe-scale.md").read_text(encoding="utf-8"))
    assert "&lt;b&gt;$x^$|_.py" in page


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("rgd", (), "one of rgd-rules, rgd-steps"),
        ("rgd-rules", ("--norm", "L2"), "no use for --norm"),
        ("rgd-rules", ("--steps", "5,10"), "one number for --steps"),
        ("rgd-rules", ("--steps", "five"), "whole numbers"),
        ("rgd-rules", ("--seeds", 0), "--seeds must be a whole number of at least 1"),
        ("rgd-rules", ("--eps", 0), "--eps must be a number above 0"),
        ("rgd-rules", ("--eps", 8), "did you mean 8/255"),
        ("rgd-rules", ("--tune-data", "{}/test.npz"), "other samples than --data"),
        ("rgd-rules", ("--tune-data", "{}/missing.npz"), "missing.npz"),
        ("rgd-sweeps", ("--eps", 0.5), "twice --eps"),
        ("rgd-apgd", ("--steps", 2), "at least 3"),
        ("rgd-bound", (), "no use for --model"),
        ("tmifpe-losses", ("--norm", "L1"), "Linf and L2"),
        ("tmifpe-losses", ("--schedule", "flat"), "cosine, linear"),
        ("tmifpe-losses", ("--bounds", "-1,1"), "--autoattack-limit 0"),
        ("tmifpe-losses", ("--model", "timm:resnet18", "--mean", 0.5), "normalises its own"),
    ],
)
def test_bad_input_is_refused_before_any_attack(studies, binary, name, flags, message):
    result = studies.invoke(name, *binary.flags, *(str(f).format(binary.folder) for f in flags))
    assert result.exit_code == 2
    assert message in result.stderr
    assert int(os.environ["CALLS"] or 0) < 50  # inspections, and the clean passes


def test_a_study_names_the_flags_that_it_needs(studies):
    assert "needs --model and --data" in studies.invoke("rgd-rules").stderr


def test_the_error_study_needs_a_module(studies, binary):
    flags = ("--model", f"{binary.folder}/net.py:function", "--data", binary.folder / "test.npz")
    assert "needs an nn.Module" in studies.invoke("tmifpe-error", *flags).stderr


def test_a_folder_in_other_use_is_left_alone(studies):
    with Cache(studies.out).claimed():
        assert "Another process" in studies.invoke("tmifpe-bound").stderr
    shutil.rmtree(studies.out / "measurements")
    (studies.out / "thesis.tex").touch()
    assert "holds no study" in studies.invoke("tmifpe-bound").stderr
    assert [path.name for path in studies.out.iterdir()] == ["thesis.tex"]
