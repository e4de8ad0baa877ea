"""RobustBench's `benchmark` on the drop-in, and entries for its leaderboard."""

import importlib
import json
import sys
from dataclasses import replace
from importlib import metadata
from types import ModuleType
from unittest.mock import patch

import pytest
import torch
from pyautoattack.state import EvaluationState

import jostle
from jostle import AutoAttack, InputError
from jostle.attacks import APGD, FAB, Square
from jostle.compat import leaderboard_entry, replace_autoattack
from tests.compat.toys import problem
from tests.linear import exact_margins

pytestmark = pytest.mark.filterwarnings("ignore:AutoAttack")

EPS = 8 / 255
# Calls the drop-in as `benchmark` does, for where RobustBench itself is not installed.
STAND_IN = """
from autoattack import AutoAttack
from autoattack.state import EvaluationState

def benchmark(model, eps, aa_state_path=None, to_disk=False, **_):
    x, y = load_clean_dataset()
    tool = AutoAttack(model, norm="Linf", eps=eps, version="standard", device="cpu", log_path=None)
    attacked = tool.run_standard_evaluation(x, y, bs=32, state_path=aa_state_path)
    clean, robust = ((model(z).argmax(1) == y).float().mean().item() for z in (x, attacked))
    if aa_state_path:
        robust = EvaluationState.from_disk(aa_state_path).robust_flags.mean().item()
    return clean, robust
"""


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    """The standard settings, cut short where the drop-in cannot see it."""
    for attack in (APGD, FAB, Square):
        monkeypatch.setattr(attack, "_length", lambda _: 2)


@pytest.fixture
def case():
    model, x, y = problem()
    y[0] = (y[0] + 1) % 10
    robust = float((exact_margins(model, x, y, EPS) > 0).double().mean())
    assert 0.1 < robust < 0.9
    return model, x, y, robust


@pytest.fixture(params=["stand-in", "real"])
def benchmarking(request, case, tmp_path, monkeypatch):
    """The module `robustbench.eval`, with the toy in place of a download."""
    names = ("autoattack", "autoattack.state", "robustbench.eval")
    for name in names:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.chdir(tmp_path)
    replace_autoattack()
    if request.param == "real":
        if not list(metadata.distributions(name="robustbench")):
            pytest.skip("RobustBench pins an old timm, and torchattacks's copy has no benchmark.")
        del sys.modules["robustbench.eval"]
        module = importlib.import_module("robustbench.eval")
    else:
        module = sys.modules["robustbench.eval"] = ModuleType("robustbench.eval")
        exec(STAND_IN, vars(module))
    module.load_clean_dataset = lambda *_: case[1:3]
    return module


def test_benchmark_gives_the_exact_figure_also_from_a_state_file(benchmarking, case, tmp_path):
    model, *_, robust = case
    for state in (None, tmp_path / "state.json", tmp_path / "state.json"):
        assert benchmarking.benchmark(model, eps=EPS, aa_state_path=state) == (15 / 16, robust)


def test_the_originals_state_reader_is_refused_before_the_attack(benchmarking, case, tmp_path):
    model, *_, robust = case
    benchmarking.EvaluationState, state = EvaluationState, tmp_path / "state.json"
    with pytest.raises(InputError, match="replace_autoattack"):
        benchmarking.benchmark(model, eps=EPS, aa_state_path=state)
    assert not state.exists()
    replace_autoattack()
    assert benchmarking.benchmark(model, eps=EPS, aa_state_path=state)[1] == robust


def test_benchmark_writes_only_the_standard_version_to_disk(benchmarking, case, tmp_path):
    model, x, y, robust = case
    arguments = {"eps": EPS, "to_disk": True, "model_name": "Toy"}
    with (
        patch.object(benchmarking, "AutoAttack", lambda m, **_: AutoAttack(m, version="jostle")),
        pytest.raises(InputError, match="the version is 'jostle'"),
    ):
        benchmarking.benchmark(model, **arguments)
    assert not list(tmp_path.iterdir())
    assert benchmarking.benchmark(model, **arguments)[1] == robust
    if hasattr(benchmarking, "update_json"):
        theirs = json.loads((tmp_path / "model_info/cifar10/Linf/Toy.json").read_text())
        ours = leaderboard_entry(finished(model, x, y), dataset="cifar10")
        assert set(ours) - set(theirs) == {"unreliable"}
        for key in ("clean_acc", "autoattack_acc"):
            assert float(ours[key]) == float(theirs[key])


def finished(model, x, y, edit=lambda _: None, **arguments):
    adversary = AutoAttack(model, **{"eps": EPS, "verbose": False} | arguments)
    edit(adversary)
    adversary.run_standard_evaluation(x, y)
    return adversary


def test_an_entry_names_each_figure_for_what_it_is(case, tmp_path):
    model, x, y, robust = case
    adversary = finished(model, x, y)
    result = jostle.evaluate(model, (x, y), eps=EPS, effort="quick")
    out = tmp_path / "Linf" / "Doe2026Toy.json"
    entry = leaderboard_entry(adversary, dataset="cifar10", external=result, name="Toy", out=out)
    assert json.loads(out.read_text()) == entry
    footnote = entry.pop("footnote")
    assert "by jostle" in footnote
    assert "on 16 images" in footnote
    assert {key: value for key, value in entry.items() if value is not None} == {
        "name": "Toy",
        "dataset": "cifar10",
        "eps": "8/255",
        "clean_acc": "93.75",
        "autoattack_acc": f"{100 * robust:.2f}",
        "external": f"{100 * robust:.2f}",
        "unreliable": False,
    }
    assert "autoattack_acc" not in leaderboard_entry(dataset="cifar10", external=result)
    for arguments, complaint in [
        ({"autoattack": result}, "as external="),
        ({"autoattack": AutoAttack(model)}, "no figure yet"),
        ({"external": result, "autoattack_acc": "99"}, "must be one of link"),
        ({"external": result, "dataset": "cifar100"}, "has 100 classes"),
        ({"external": replace(result, complete=False)}, "Finish it"),
        ({"external": replace(result, settings=result.settings | {"targets": 0})}, "targets"),
        ({"external": replace(result, settings=result.settings | {"criterion": {}})}, "criterion"),
        ({"autoattack": adversary, "external": replace(result, labels=y.flip(0))}, "differ"),
        ({}, "or both"),
    ]:
        with pytest.raises(InputError, match=complaint):
            leaderboard_entry(**{"dataset": "cifar10"} | arguments)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"version": "custom", "attacks_to_run": ["square"]}, "version is 'custom'"),
        ({"edit": lambda a: a.attacks_to_run.pop()}, "attacks_to_run is"),
        ({"edit": lambda a: setattr(a.fab, "n_target_classes", 1)}, "classes is 1 and not 9"),
        ({"edit": lambda a: setattr(a.square, "eps", 0.0)}, "square.eps is 0.0"),
        ({"edit": lambda a: setattr(a.square, "loss", "ce")}, "square.loss is 'ce'"),
        ({"eps": 0.031}, "at Linf 8/255 and L2 0.5"),
    ],
)
def test_any_other_run_is_refused_even_after_the_edit_is_undone(case, arguments, complaint):
    adversary = finished(*case[:3], **arguments)
    adversary.set_version("standard")
    with pytest.raises(InputError, match=complaint):
        leaderboard_entry(adversary, dataset="cifar10")


def test_a_random_model_is_refused(case):
    model, x, y, _ = case
    adversary = finished(lambda z: model(z + 0.01 * torch.randn_like(z)), x, y)
    with pytest.raises(InputError, match="deterministic"):
        leaderboard_entry(adversary, dataset="cifar10")


def test_an_external_figure_must_be_of_the_same_model(case):
    model, x, y, _ = case
    adversary = finished(model, x, y)

    def entry(other):
        result = jostle.evaluate(other, (x, y), eps=EPS, effort="quick")
        return leaderboard_entry(adversary, dataset="cifar10", external=result)

    assert entry(lambda z: model(z))["clean_acc"] == "93.75"
    with pytest.raises(InputError, match="same model"):
        entry(lambda z: 2 * model(z))  # with the same predictions
