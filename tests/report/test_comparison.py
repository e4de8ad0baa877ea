import io
import json
from dataclasses import replace

import pytest
import torch
from rich.console import Console
from scipy.stats import binomtest

from jostle import InputError, compare
from jostle.data.samples import Tensors
from jostle.report.paired import holm
from jostle.report.terminal import print_comparison
from jostle.results.measurement import CAVEAT
from tests.report.runs import bonett_price, evaluate, linear, samples


@pytest.fixture(scope="module")
def runs():
    data, other = samples(), linear()
    other[1].bias.data[0] += 3
    variants = {
        "base": {},
        "float32": {"eps": torch.tensor(4 / 255), "seed": 1},
        "partial": {"max_passes": 5},
        "l2": {"norm": "L2", "eps": 0.25},
        "masked": {"mask": torch.arange(8).reshape(1, 1, 8) < 4},
        "other": {"model": other},
        "other l2": {"model": other, "norm": "L2", "eps": 0.25},
        "shifted": {"mean": 0.1},
    }
    return {name: evaluate(data, **settings) for name, settings in variants.items()}


def printed(comparison):
    console = Console(file=io.StringIO(), width=300)
    print_comparison(comparison, console)
    return " ".join(console.file.getvalue().split())


def test_models_are_paired_within_a_threat_and_agree_with_scipy(runs):
    results = [runs[name] for name in ("base", "l2", "other", "other l2")]
    stands = [set(result.survivors.nonzero()[:, 0].tolist()) for result in results]
    found = json.loads(json.dumps(compare(results).to_dict(), allow_nan=False))
    assert [(pair["first"], pair["second"]) for pair in found["pairs"]] == [(0, 2), (1, 3)]
    assert any(pair["only_first"] and pair["only_second"] for pair in found["pairs"])
    for pair in found["pairs"]:
        first, second = stands[pair["first"]], stands[pair["second"]]
        only = len(first - second), len(second - first)
        assert (pair["only_first"], pair["only_second"]) == only
        assert pair["p_value"] == pytest.approx(binomtest(only[0], sum(only)).pvalue)
        assert pair["difference"] == pytest.approx((len(first) - len(second)) / 40)
        assert pair["interval"] == pytest.approx(bonett_price(*only, 40))
        low, high = (100 * end for end in pair["interval"])
        assert f"[{low:+.2f}, {high:+.2f}]" in printed(compare(results))
    assert found["worst_case"] is None
    assert [run["robust_accuracy"] for run in found["runs"]] == [len(s) / 40 for s in stands]


def test_many_tests_are_corrected_by_holms_method(runs):
    assert holm([0.04, 0.01, 0.6, 0.035, 0.7]) == pytest.approx([0.14, 0.05, 1, 0.14, 1])
    verdicts = {str(n): ("broken",) * n + ("survived",) * (40 - n) for n in (0, 4, 10)}
    named = {name: replace(runs["base"], verdicts=own) for name, own in verdicts.items()}
    adjusted = [pair["p_adjusted"] for pair in compare(named).to_dict()["pairs"]]
    assert adjusted == pytest.approx([1 * 2 / 2**4, 3 * 2 / 2**10, 2 * 2 / 2**6])


def test_one_model_has_a_worst_case_over_its_threats(runs):
    comparison = compare([runs["base"], runs["l2"]])
    standing = int((runs["base"].survivors & runs["l2"].survivors).sum())
    worst = comparison.to_dict()["worst_case"]
    assert worst["robust_accuracy"] == standing / 40
    interval = binomtest(standing, 40).proportion_ci(method="wilson")
    assert worst["interval"] == pytest.approx(list(interval))
    assert f"Worst case {standing / 40:.2%} at most" in printed(comparison)


@pytest.mark.parametrize(
    ("names", "same_model", "same_threat"),
    [
        (["base", "float32"], True, True),
        (["base", "partial"], True, True),
        (["base", "l2"], True, False),
        (["base", "masked"], True, False),
        (["base", "other"], False, True),
        (["base", "shifted"], False, True),
        (["l2", "other"], False, False),
    ],
)
def test_a_pair_needs_one_threat_and_a_worst_case_one_model(runs, names, same_model, same_threat):
    comparison = compare([runs[name] for name in names])
    found, shown = comparison.to_dict(), printed(comparison)
    assert (found["same_model"], found["same_threat"]) == (same_model, same_threat)
    assert (bool(found["worst_case"]), bool(found["pairs"])) == (same_model, same_threat)
    assert ("Worst case" in shown, "McNemar" in shown) == (same_model, same_threat)
    assert CAVEAT in shown


def test_the_same_weights_with_another_defence_or_name_are_another_model(runs):
    model, last = linear(), samples().inputs(torch.tensor([38])).flatten(1)

    class Defended(torch.nn.Sequential):
        def forward(self, x):  # changes its answer near one sample alone
            near = (x.flatten(1) - last).abs().amax(1, keepdim=True) < 0.1
            return torch.where(near, -super().forward(x), super().forward(x))

    defended = evaluate(samples(), Defended(*model).eval(), norm="L2", eps=0.25)
    for both in ({"a": [runs["base"], defended]}, {"a": runs["base"], "b": runs["l2"]}):
        found = compare(both).to_dict()
        assert (found["same_model"], found["worst_case"]) == (False, None)
        assert len(compare(both).to_csv().splitlines()) == 3


def test_runs_that_agree_have_a_p_of_one(runs):
    (pair,) = compare([runs["base"], runs["float32"]]).to_dict()["pairs"]
    assert (pair["only_first"], pair["only_second"], pair["p_value"]) == (0, 0, pytest.approx(1))


def test_a_partial_run_is_flagged_under_its_folders_name(runs, tmp_path):
    runs["partial"].save(tmp_path / "[bold]partial")
    comparison = compare([runs["base"], tmp_path / "[bold]partial"])
    assert not comparison.to_dict()["complete"]
    assert "Run 2 is PARTIAL" in printed(comparison)
    assert "2 [bold]partial Linf" in printed(comparison)


@pytest.mark.parametrize(
    ("data", "difference"),
    [
        (samples(20), "40 samples against 20"),
        (samples(shape=(1, 8, 8)), r"shape \[3, 8, 8\] against \[1, 8, 8\]"),
        (samples(seed=2), "other inputs and labels"),
        (Tensors(samples().inputs(torch.arange(40)), torch.zeros(40)), "other labels"),
    ],
)
def test_other_data_is_refused_by_name(runs, data, difference):
    with pytest.raises(InputError, match=f"Run 1 and run 3 .* different data .*{difference}"):
        compare([runs["base"], runs["l2"], evaluate(data, eps=0)]).to_dict()


def test_it_needs_two_run_folders(runs, tmp_path):
    with pytest.raises(InputError, match="at least two"):
        compare([runs["base"]])
    with pytest.raises(InputError, match="not a run folder"):
        compare([runs["base"], tmp_path])
