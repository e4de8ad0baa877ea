import io
import json

import pytest
import torch
from rich.console import Console
from scipy.stats import binomtest

from jostle import InputError, compare, load_result
from jostle.data.samples import Tensors
from jostle.report.terminal import print_comparison
from jostle.results.measurement import CAVEAT
from tests.report.runs import evaluate, linear, samples


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, data, other = tmp_path_factory.mktemp("runs"), samples(), linear()
    other[1].bias.data[0] += 3
    variants = {
        "base": {},
        "float32": {"eps": torch.tensor(4 / 255), "seed": 1},
        "[bold]partial": {"max_passes": 50},
        "l2": {"norm": "L2", "eps": 0.25},
        "masked": {"mask": torch.arange(8).reshape(1, 1, 8) < 4},
        "other": {"model": other},
        "shifted": {"mean": 0.1},
    }
    for name, settings in variants.items():
        evaluate(data, out=folder / name, **settings)
    return folder


def printed(comparison):
    console = Console(file=io.StringIO(), width=300)
    print_comparison(comparison, console)
    return " ".join(console.file.getvalue().split())


def test_pairs_and_the_worst_case_agree_with_scipy(runs):
    paths = [runs / name for name in ("base", "other", "l2")]
    stands = [set(load_result(path).survivors.nonzero()[:, 0].tolist()) for path in paths]
    found = json.loads(json.dumps(compare(paths).to_dict(), allow_nan=False))
    assert [(pair["first"], pair["second"]) for pair in found["pairs"]] == [(0, 1), (0, 2), (1, 2)]
    assert any(pair["only_first"] and pair["only_second"] for pair in found["pairs"])
    for pair in found["pairs"]:
        first, second = stands[pair["first"]], stands[pair["second"]]
        assert (pair["only_first"], pair["only_second"]) == (
            len(first - second),
            len(second - first),
        )
        expected = binomtest(len(first - second), len(first ^ second)).pvalue
        assert pair["p_value"] == pytest.approx(expected)
    standing = len(set.intersection(*stands))
    interval = binomtest(standing, 40).proportion_ci(method="wilson")
    assert found["worst_case"]["robust_accuracy"] == standing / 40
    assert found["worst_case"]["interval"] == pytest.approx(list(interval))
    assert [run["robust_accuracy"] for run in found["runs"]] == [len(s) / 40 for s in stands]
    assert f"Worst case {standing / 40:.2%} at most" in printed(compare(paths))


@pytest.mark.parametrize(
    ("names", "same_model", "same_threat", "said"),
    [
        (["base", "float32"], True, True, "one model and one threat"),
        (["base", "l2"], True, False, "The threats differ"),
        (["base", "masked"], True, False, "The threats differ"),
        (["base", "other"], False, True, "The models differ"),
        (["base", "shifted"], False, True, "The models differ"),
        (["l2", "other"], False, False, "The models and the threats differ"),
    ],
)
def test_it_says_what_differs(runs, names, same_model, same_threat, said):
    comparison = compare([runs / name for name in names])
    found = comparison.to_dict()
    assert (found["same_model"], found["same_threat"]) == (same_model, same_threat)
    assert said in printed(comparison)
    assert CAVEAT in printed(comparison)


def test_runs_that_agree_have_a_p_of_one(runs):
    (pair,) = compare([runs / "base", runs / "float32"]).to_dict()["pairs"]
    assert (pair["only_first"], pair["only_second"], pair["p_value"]) == (0, 0, pytest.approx(1))


def test_a_partial_run_is_flagged(runs):
    comparison = compare([runs / "base", runs / "[bold]partial"])
    assert not comparison.to_dict()["complete"]
    assert "Run 2 is PARTIAL" in printed(comparison)
    assert "[bold]partial" in printed(comparison)


@pytest.mark.parametrize(
    ("data", "difference"),
    [
        (samples(20), "40 samples against 20"),
        (samples(shape=(1, 8, 8)), r"shape \[3, 8, 8\] against \[1, 8, 8\]"),
        (samples(seed=2), "other inputs and labels"),
        (Tensors(samples().inputs(torch.arange(40)), torch.zeros(40)), "other labels"),
    ],
)
def test_other_data_is_refused_by_name(runs, tmp_path, data, difference):
    evaluate(data, eps=0, out=tmp_path / "stranger")
    with pytest.raises(InputError, match=f"base and .*stranger .* different data .*{difference}"):
        compare([runs / "base", runs / "l2", tmp_path / "stranger"]).to_dict()


def test_it_needs_two_run_folders(runs, tmp_path):
    with pytest.raises(InputError, match="at least two"):
        compare([runs / "base"])
    with pytest.raises(InputError, match="not a run folder"):
        compare([runs / "base", tmp_path])
