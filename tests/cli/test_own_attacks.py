"""--attack and --examples, and the loading that all commands share."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import jostle
from jostle.data.samples import Tensors
from jostle.data.subset import limit
from jostle.data.tensor_files import read_candidates
from jostle.errors import InputError
from tests.cli.running import run

ATTACKS = """
import torch
print("importing the attacks")

def fgsm(model, x, y, eps=32 / 255):
    loss = torch.nn.functional.cross_entropy(model(x.requires_grad_()), y)
    return (x + eps * torch.autograd.grad(loss, x)[0].sign()).clamp(0, 1)

def build(eps=32 / 255, unused=1, too=2):
    return lambda model, x, y: fgsm(model, x, y, eps)

class Module(torch.nn.Module):
    def forward(self, model, x, y):
        return fgsm(model, x, y)

module = Module()

def needs_eps(model, x, y, eps): ...

def forgets(): ...

class Bound:
    def __init__(self, model): ...
"""
FIXED = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.reshape(4, 12))

def load():
    torch.manual_seed(0)
    return Net(12, 2)

other = load
"""
LEVELS = torch.randint(256, (12, 3, 4, 5), generator=torch.Generator().manual_seed(0)).byte()
X = LEVELS / 255
Y = torch.arange(12) // 6


@pytest.fixture
def alone(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(ATTACKS)
    return [*arguments, "--effort", "none", "--limit", 40, "--quiet"]


@pytest.mark.parametrize(
    "spec",
    [
        *(f"mine.py:{name}" for name in ("fgsm", "build", "Module", "module")),
        *("jostle.attacks:APGD", "jostle.attacks:pgd"),
    ],
)
def test_an_attack_is_credited_by_its_name(alone, spec):
    assert json.loads(run(*alone, "--attack", spec, "--out", "run", "--json").stdout)
    assert set(filter(None, jostle.load_result("run").broken_by)) == {spec.partition(":")[2]}


def test_attacks_of_one_name_both_run_and_verify_imports_neither(alone):
    Path("weak.py").write_text(ATTACKS.replace("32 /", "12 /"))
    run(*alone, "--attack", "weak.py:fgsm", "--attack", "mine.py:fgsm", "--out", "run")
    result = jostle.load_result("run")
    assert set(filter(None, result.broken_by)) == {"fgsm", "fgsm 2"}
    files = [Path(name).resolve() for name in ("weak.py", "mine.py")]
    assert result.settings["sources"]["attack_specs"] == [f"{file}:fgsm" for file in files]
    for file in files:
        file.unlink()
    assert run("verify", "run").exit_code == 0


def test_a_file_with_the_model_and_attacks_is_imported_once(alone, project):
    Path("both.py").write_text((project / "net.py").read_text() + ATTACKS)
    attacks = ["--attack", "./both.py:fgsm", "--attack", "both.py:build"]
    done = run(*alone, "--model", "both.py:load", *attacks)
    assert (done.exit_code, done.stderr.count("importing the attacks")) == (0, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "only the attacks or examples that you give"),
        ("--attack pgd", "such as jostle.attacks:pgd"),
        ("--attack nowhere.py:fgsm", "path in --attack"),
        ("--attack nowhere:fgsm", "Install it"),
        ("--attack mine.py:typo", "has no 'typo'. Name an attack"),
        ("--attack mine.py:needs_eps", "(model, x, y) -> x_adv"),
        ("--attack mine.py:forgets", "got None"),
        ("--attack mine.py:Bound", "returns the attack"),
        ("--attack jostle.attacks:rgd", "To set an attack's arguments"),
        ("--examples nowhere.npy", "path in --examples"),
        ("--attack mine.py:fgsm --batch-size -1", "batch_size"),
    ],
)
def test_bad_flags_name_the_cure(alone, flags, message):
    done = run(*alone, *flags.split(), "--out", "run")
    assert done.exit_code == 2
    assert message in done.stderr
    assert not Path("run").exists()


def test_examples_of_the_whole_set_count_under_a_limit(alone, digits):
    model, x, y = digits
    x_adv = jostle.attacks.pgd()(model, x, y, eps=31 / 255)
    torch.save({"adv_complete": x_adv}, "aa.pth")
    run(*alone, "--examples", "aa.pth", "--out", "run")
    result = jostle.load_result("run")
    right = (model(x).argmax(1) == y) & (model(x_adv).argmax(1) == y)
    assert result.robust_accuracy == int(right[:40].sum()) / 40 < result.clean_accuracy
    assert result.settings["sources"]["examples_file"] == str(Path("aa.pth").resolve())
    Path("aa.pth").unlink()
    assert run("verify", "run").exit_code == 0


def saved(path, content):
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        (save_file if path.suffix == ".safetensors" else torch.save)(content, path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.npy", X.double().numpy()),
        ("a.npy", LEVELS.permute(0, 2, 3, 1).numpy()),
        ("a.npz", {"anything": X.numpy(), "settings": {"eps": 1}}),
        ("a.npz", {"x": X.numpy(), "y": np.eye(2)[Y]}),
        ("a.npz", {"x": 0 * X.numpy(), "x_adv": X.numpy()}),
        ("a.safetensors", {"pictures": LEVELS, "labels": Y}),
        ("a.pt", X.clone().requires_grad_()),
        ("a.pt", (X, Y)),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    found = read_candidates(saved(tmp_path / name, content), Tensors(X, Y), 12, "auto", (0, 1))
    assert torch.equal(found, X)


def test_grey_levels_spread_over_the_bounds(tmp_path):
    path = saved(tmp_path / "a.npy", LEVELS[:, 0].numpy())
    found = read_candidates(path, Tensors(X[:, :1], Y), 12, "auto", (-1, 1))
    torch.testing.assert_close(found, 2 * X[:, :1] - 1)


def test_layout_decides_only_what_the_shape_leaves_open(tmp_path):
    x = X[:, :, :3, :3]
    path, data = saved(tmp_path / "a.npy", x.permute(0, 2, 3, 1).numpy()), Tensors(x, Y)
    assert torch.equal(read_candidates(path, data, 12, "channels-last", (0, 1)), x)
    with pytest.raises(InputError, match="first or last"):
        read_candidates(path, data, 12, "auto", (0, 1))
    path = saved(tmp_path / "b.pt", X)
    assert torch.equal(read_candidates(path, Tensors(X, Y), 12, "channels-last", (0, 1)), X)


def test_a_drawn_subset_takes_its_own_rows_or_all(tmp_path):
    subset = limit(Tensors(X, Y), 5)
    assert subset.origin.tolist() != list(range(5))
    for rows in (X, X[subset.origin]):
        found = read_candidates(saved(tmp_path / "a.pt", rows), subset, 12, "auto", (0, 1))
        assert torch.equal(found, X[subset.origin])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pt", X[:7], "7 rows, but the data has 12"),
        ("a.pt", X[..., :3], r"shape \(3, 4, 3\), but the inputs have \(3, 4, 5\)"),
        ("a.pt", LEVELS.long(), "int64, whose scale is unknown"),
        ("a.pt", Y, "no array"),
        ("a.pt", {"adv_complete": {"fab": X, "square": X}}, "'adv_complete/fab', "),
        ("a.npz", {"x": X.numpy(), "x_pgd": X.numpy()}, "several arrays.*'x', 'x_pgd'"),
        ("a.pt", {"x_adv": X, "where": Path()}, "runs no code"),
        ("a.npy", {"x_adv": 1}, "runs no code"),
        *((f"a.{suffix}", b"junk", "damaged") for suffix in ("npy", "npz", "safetensors", "pt")),
    ],
)
def test_unusable_files_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_candidates(saved(tmp_path / name, content), Tensors(X, Y), 12, "auto", (0, 1))


def test_a_model_of_one_batch_size_takes_class_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fixed.py").write_text(FIXED)
    for number, levels in enumerate(LEVELS[:6, :, :2, :2]):
        folder = Path("images", ("cat", "dog")[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(levels.permute(1, 2, 0).numpy()).save(folder / f"{number}.png")
    flags = ["--data", "images", "--eps", "0.1", "--batch-size", 4]
    for words in (
        ["evaluate", "--model", "fixed.py:load", *flags, "--effort", "quick", "--out", "run"],
        ["verify", "run", "--batch-size", 4],
        ["transfer", "--source", "fixed.py:load", "--target", "fixed.py:other", *flags],
    ):
        done = run(*words)
        assert done.exit_code == 0, done.stderr
