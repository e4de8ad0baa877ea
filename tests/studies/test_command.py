import os
import shutil
from inspect import signature

import pytest
import torch
from markdown_it import MarkdownIt

from jostle.cli.study import study
from jostle.data.samples import Tensors
from jostle.studies.cache import Cache
from jostle.studies.options import Options
from jostle.studies.registry import STUDIES
from jostle.studies.study import Study
from tests.release.net import STORED

pytestmark = pytest.mark.usefixtures("no_figures")

QUICK = ("--eps", 0.05, "--steps", 2, "--autoattack-limit", 0)


def calls():
    return int(os.environ["CALLS"])


def test_every_flag_serves_a_study():
    flags = set(signature(study).parameters) - {"console", "name", "out", "quiet"}
    assert flags == {flag for definition in STUDIES.values() for flag in definition.flags}


def test_only_sound_measurements_of_the_same_question_are_reused(studies, fourway, monkeypatch):
    def run(*changes):
        studies.run("tmifpe-losses", *fourway.flags, *QUICK, *changes)
        return calls(), studies.table("accuracy")

    whole, wanted = run()
    for number, path in enumerate(studies.out.glob("measurements/*.safetensors")):
        path.write_bytes(b"damaged" if number % 2 else path.read_bytes()[:-16] + bytes(16))
    monkeypatch.setenv("STOP_AT", str(whole * 3 // 4))
    assert studies.invoke("tmifpe-losses", *fourway.flags, *QUICK).exit_code == 130
    monkeypatch.setenv("STOP_AT", "")
    rest, found = run()
    assert rest < whole / 2
    assert found == wanted
    for change in (("--eps", 0.06), ("--norm", "L2"), ("--limit", 59)):
        assert run(*change)[0] > 0.8 * whole, change


def test_nothing_is_reused_for_another_defence(studies, fourway, monkeypatch):
    """None of these changes a weight or a clean output."""
    least_gap = fourway.model(fourway.x).detach().topk(2).values.diff().abs().min()
    monkeypatch.setenv("THRESHOLD", str(0.99 * float(least_gap)))

    def new_files(defence, *flags):
        monkeypatch.setenv("DEFENCE", defence)
        before = set(studies.out.glob("measurements/*.safetensors"))
        studies.run("tmifpe-losses", *fourway.flags, *QUICK, *flags)
        return len(set(studies.out.glob("measurements/*.safetensors")) - before)

    everything, wanted = new_files(""), studies.table("accuracy")
    for defence in ("rounding", "threshold", "no gradient"):
        assert new_files(defence) == everything, defence
    assert studies.table("accuracy")[1]["robust accuracy (%)"] > wanted[1]["robust accuracy (%)"]
    assert new_files("", "--batch-size", 25) == 0
    assert studies.table("accuracy") == wanted


@pytest.mark.parametrize(("late_rows", "reused"), [("z", True), ("z.roll(1, 1)", False)])
def test_an_earlier_releases_cache_must_fit_every_clean_prediction(
    studies, tmp_path, caplog, late_rows, reused
):
    """The change spares the first sample, whose output is all that the release stored."""
    shutil.copytree(STORED / "study", studies.out)
    (tmp_path / "changed.py").write_text(
        "from tests.release import net, user\n"
        "def load():\n"
        "    model, last = net.load(), user.data()[0][-1]\n"
        "    def change(_, x, z):\n"
        f"        return z.where((x[0] != last).flatten(1).any(1, True), {late_rows})\n"
        "    model.register_forward_hook(change)\n"
        "    return model\n"
    )
    flags = ("--model", f"{tmp_path}/changed.py:load", "--data", STORED / "test.npz")
    studies.run("tmifpe-losses", *flags, "--eps", 0.08, "--steps", 20, "--autoattack-limit", 0)
    assert ("earlier release" in caplog.text) == reused
    assert len(list(studies.out.glob("measurements/*.safetensors"))) == 8 + 1 + 6 * (not reused)


@pytest.mark.parametrize("flag", ["--data", "--checkpoint", "--tune-data", "--classes"])
def test_an_input_is_never_overwritten(studies, binary, flag):
    (studies.out / "measurements").mkdir(parents=True)
    (precious := studies.out / "rgd-rules-accuracy.csv").write_text("a,label\n0.5,1\n")
    result = studies.invoke("rgd-rules", *binary.flags, flag, precious)
    assert (result.exit_code, precious.read_text()) == (2, "a,label\n0.5,1\n")
    assert "would overwrite" in result.stderr


@pytest.mark.usefixtures("short_search")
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


def test_a_models_name_stays_text_and_loses_its_folder(studies, oddly_named):
    assert "<b>$x^$|_.py" in studies.run("tmifpe-scale", *oddly_named.flags).stdout
    page = MarkdownIt().render((studies.out / "tmifpe-scale.md").read_text(encoding="utf-8"))
    assert "Model &lt;b&gt;$x^$|_.py:load" in page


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
        ("tmifpe-losses", ("--norm", "L1"), "one of Linf, L2"),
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
