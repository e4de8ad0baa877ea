"""Every report of a run with a target, a reject class, L0, a patch or no radius."""

import csv
import functools
import io
import math
from dataclasses import replace

import pandas
import pytest
import torch

import jostle
from jostle.report.page import render_page
from jostle.report.samples import samples_csv
from jostle.threat import Threat
from jostle.threat.by_column import column_settings
from tests.report.runs import (
    bonett_price,
    by_id,
    evaluate,
    exact_distances,
    linear,
    parse,
    rows,
    samples,
    summary,
    text,
)

OPEN = {"bounds": (-math.inf, math.inf)}
QUESTIONS = {
    "plain": OPEN,
    "target": OPEN | {"targets": 1},
    "other target": OPEN | {"targets": 2},
    "target in L2": OPEN | {"targets": 1, "norm": "L2", "eps": 0.18},
    "reject": OPEN | {"reject": 3},
    "smallest": OPEN | {"smallest": True, "eps": None, "norm": "L2"},
    "smallest within": OPEN | {"smallest": True, "eps": 1 / 255},
    "L0": {"norm": "L0", "eps": 2, "radii": [1, 2]},
    "patch": {"patch": (2, 1), "eps": None},
}
LABELS = samples().labels


@functools.cache
def run(name):
    return evaluate(samples(), **QUESTIONS[name])


@functools.cache
def page(name):
    return parse(render_page(run(name), samples()))


def texts(name):
    """What the terminal, the page and a notebook show."""
    body = page(name).find("body")
    return summary(run(name), 200), text(body), text(parse(run(name)._repr_html_()))


def test_a_targeted_run_leaves_its_target_class_out_everywhere():
    result, asked = run("target"), LABELS != 1
    count, left_out = int(asked.sum()), int((~asked).sum())
    for shown in texts("target"):
        assert result.question in shown.lower()
        assert "robust accuracy" not in shown.lower()
        assert f"n = {count}" in shown
        assert f"{left_out} left-out" in shown
        assert f"{result.robust_accuracy:.2%}" in shown
    assert "predict class 1, under Linf" in result.methods
    assert f"({left_out} left out" in result.methods
    assert {row[0] for row in rows(by_id(page("target"), "classes"))} == {
        f"class {label}" for label in (0, 2, 3)
    }
    table = list(csv.DictReader(io.StringIO(samples_csv(result, samples()))))
    assert {(row["verdict"], row["distance"]) for row in table if row["label"] == "1"} == {
        ("left-out", "")
    }
    assert (
        {row["question"] for row in table} == set(result.to_frame().question) == {result.question}
    )
    off_target = (result.predictions != 1)[asked].double().mean()
    for kind in ("radius", "work"):
        (axes,) = result.plot(kind).axes
        assert axes.lines[0].get_ydata()[0] == off_target != result.clean_accuracy
        assert axes.get_ylabel().split() == result.question.split()


@pytest.mark.parametrize(("name", "number"), [("target", "1"), ("reject", "3")])
def test_a_target_or_reject_class_goes_by_its_name(name, number):
    settings = run(name).settings | {"named_classes": {number: "[b]approve\x1b"}}
    result = replace(run(name), settings=settings)
    views = [text(parse(html)) for html in (render_page(result, samples()), result._repr_html_())]
    for shown in (*views, summary(result, 200), result.methods):
        assert r"class [b]approve\x1b" in shown
        assert f"class {number}" not in shown


def test_a_paired_difference_leaves_out_what_the_runs_leave_out():
    result = run("target")
    fallen = replace(
        result, verdicts=tuple(v.replace("survived", "broken") for v in result.verdicts)
    )
    (pair,) = jostle.compare({"a": result, "b": fallen}).to_dict()["pairs"]
    assert pair["difference"] == result.robust_accuracy
    assert pair["interval"] == pytest.approx(bonett_price(pair["only_first"], 0, result.judged))


def test_clean_rejections_stand_beside_the_figure():
    rejected = (linear()(samples().inputs(torch.arange(40))).argmax(1) == 3).double().mean()
    assert rejected > 0
    for shown in texts("reject"):
        assert f"Clean rejected {rejected:.2%}" in shown
        assert "Correct or rejected" in shown
        assert "other than reject class 3" in shown


@pytest.mark.parametrize(("name", "said"), [("L0", "L0, 2 pixels"), ("patch", "2 x 1 patch")])
def test_counts_of_pixels_are_not_shown_as_grey_levels(name, said):
    for shown in texts(name):
        assert said in shown
        assert "/255" not in shown
    assert "pixel" in text(page(name).find(".//figcaption"))
    assert (by_id(page(name), "radius").find(".//img") is None) == (name == "patch")


def test_without_a_radius_the_figure_is_the_median_and_the_whole_curve():
    result = run("smallest")
    exact = exact_distances(linear(), samples(), 2).amin(1).clamp_min(0)
    median = text(by_id(page("smallest"), "median-distance"))
    assert float(median) == pytest.approx(float(exact.median()), rel=0.03)
    for shown in texts("smallest"):
        assert f"Median distance {median} at most" in shown
        assert "at most (95 %" not in shown
    assert by_id(page("smallest"), "robust-accuracy") is None
    listed = rows(by_id(page("smallest"), "radius"))
    assert 3 <= len(listed) <= 7
    for radius, share, _ in listed:
        assert share == f"{(result.distances > float(radius)).double().mean():.2%}"
    radii, shares = result.plot().axes[0].lines[0].get_data()
    assert list(radii) == pytest.approx(exact.unique().tolist(), rel=0.1, abs=1e-3)
    assert (shares[0], shares[-1]) == (0.9, 0)


def test_a_median_beyond_the_radius_is_said_to_be_so():
    assert run("smallest within").robust_accuracy > 0.5
    for shown in texts("smallest within"):
        assert "Median distance over 1/255" in shown


def test_a_median_of_zero_is_explained():
    distances = torch.tensor([0.0] * 37 + [0.1, 0.2, 0.4])
    shown = summary(replace(run("smallest"), distances=distances), 200)
    assert "Median distance 0 as half or more are misclassified; 0.2 among the others" in shown


@pytest.mark.parametrize("name", ["target", "reject", "smallest", "L0", "patch"])
def test_the_pages_call_asks_the_same_question(name, monkeypatch):
    monkeypatch.setattr(jostle, "evaluate", lambda *_, **keywords: keywords)
    names = {"jostle": jostle, "math": math, "model": None, "data": None}
    called = eval(text(by_id(page(name), "command")), names)
    asked = QUESTIONS[name] | ({"reject": [3]} if name == "reject" else {})
    assert {key: called.get(key) for key in asked} == asked


def test_a_column_never_mixes_questions():
    names = ["plain", "target", "other target", "target in L2", "reject", "smallest"]
    comparison = jostle.compare(map(run, names))
    (row,) = csv.DictReader(io.StringIO(comparison.to_csv()))

    def cell(name, heading):
        question = run(name).question.replace("robust accuracy", "any wrong class")
        return float(row[f"{question.capitalize()}: {heading}"])

    for name in ("plain", "target", "other target", "reject"):
        assert cell(name, "Linf 4/255") == run(name).robust_accuracy
    assert cell("smallest", "Median L2 distance") == run("smallest").median_distance
    assert cell("reject", "Clean rejected") == run("reject").clean_rejected
    both = run("target").survivors & run("target in L2").survivors
    assert cell("target", "Worst case") == both[LABELS != 1].double().mean()
    assert sum("Worst case" in title for title in row) == 1
    paired = comparison.to_dict()
    assert paired["pairs"] == []
    assert paired["worst_case"] is None
    assert len(comparison.plot().axes) == 6


def test_targets_for_each_sample_are_told_apart_by_their_values():
    runs = [evaluate(samples(), targets=(LABELS + shift) % 4) for shift in (1, 2, 1)]
    assert [(p["first"], p["second"]) for p in jostle.compare(runs).to_dict()["pairs"]] == [(0, 2)]


@pytest.mark.parametrize("name", ["target", "smallest", "patch"])
def test_a_saved_run_keeps_its_question(name, tmp_path):
    run(name).save(tmp_path)
    assert jostle.load_result(tmp_path).to_dict() == run(name).to_dict()
    outcome = jostle.verify(tmp_path, linear(), samples())
    assert (outcome.checked, outcome.failed) == (run(name).verdicts.count("broken"), ())


def test_a_tables_examples_name_their_columns():
    frame = pandas.DataFrame({"income": [52_000.0, 48_000.0], "<b>age</b>": [30.0, 41.0]})

    def model(x):
        return torch.stack([x[:, 0] - 50_000, 50_000 - x[:, 0]], 1)

    bounds, labels = {"income": (0, 1e6), "<b>age</b>": (18, 99)}, torch.arange(2)
    result = jostle.evaluate(model, (frame, labels), norm="L0", eps=1, bounds=bounds)
    shown = parse(render_page(result, result._origin.data))
    ((name, clean, _, adversarial),) = rows(shown.find(".//figure"))
    assert (name, clean) == ("income", "52000")
    assert float(adversarial) == pytest.approx(float(result.adversarial[0, 0]), abs=0.5)
    assert "L0, 1 feature, bounds per feature" in text(shown.find(".//header"))


def test_runs_with_other_reject_classes_get_other_headings():
    header = jostle.compare([run("reject"), evaluate(samples(), reject=2, **OPEN)]).to_csv()
    for number in (2, 3):
        assert f"Correct or rejected (reject class {number}): Linf 4/255" in header


def test_a_patch_gets_a_times_sign_in_latex():
    assert r"2$\times$1 patch" in jostle.compare([run("patch"), run("L0")]).to_latex()


def test_a_smallest_perturbation_names_its_target():
    result = replace(run("smallest"), settings=run("smallest").settings | {"targets": 1})
    assert "target 1" in repr(result)


def test_a_tables_threat_is_spelled_out_by_column():
    frame = pandas.DataFrame({"age": [30, 41], "loans": [1, 2], "debt": [0.5, 9]})

    def evaluated(fixed):
        asked = {"eps": {"age": 2, "loans": 1, "debt": 0.5}, "bounds": {"loans": (0, None)}}
        asked |= {"mask": {fixed: False}, "integer": ["loans"]}
        result = jostle.evaluate(lambda x: x[:, :2], (frame, [0, 0]), effort="quick", **asked)
        threat = Threat.build(frame.shape, feature_names=list(frame), **asked)
        more = column_settings(threat, frame.shape, list(frame))
        return replace(result, settings=result.settings | more)

    one, other = evaluated("age"), evaluated("debt")
    assert (
        "(loans within 1, debt within 0.5, bounds per feature, loans in [0, inf], age fixed, "
        "integer loans)"
    ) in one.methods
    (row,) = csv.DictReader(io.StringIO(jostle.compare([one, other]).to_csv()))
    assert [heading.split(", ", 1)[1] for heading in row if "Linf" in heading] == [
        "debt within 0.5, age fixed",
        "age within 2, debt fixed",
    ]
    assert "loans: 0, none" in render_page(one, one._origin.data)
