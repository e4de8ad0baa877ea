from dataclasses import replace

import pytest
import torch
from scipy.stats import binomtest

from jostle.report import wording
from jostle.results.measurement import CAVEAT, Audit
from jostle.results.notice import Notice
from tests.report.runs import HOSTILE, SHOWN, evaluate, samples, summary, usual


def test_the_summary_gives_the_figure_and_what_limits_it():
    result = usual()
    standing, shown = int(result.survivors.sum()), summary(result)
    low, high = binomtest(standing, 40).proportion_ci(method="wilson")
    assert "Clean accuracy 90.00%" in shown
    assert f"{standing / 40:.2%} at most (95 % interval {low:.2%} to {high:.2%}, n = 40)" in shown
    assert f"4 misclassified, {36 - standing} broken, {standing} survived" in shown
    assert f"{result.forward_passes:,} forward and {result.backward_passes:,} backward" in shown
    assert "Linf, eps 4/255" in shown
    assert f"2/255 {result.curve[1].robust_accuracy:.2%}" in shown
    assert CAVEAT in shown
    assert f"Methods: {result.methods}" in shown
    assert "PARTIAL" not in shown
    assert "UNRELIABLE" not in shown


def test_a_narrow_terminal_cuts_nothing_off():
    assert f"{usual().interval[1]:.2%}" in summary(usual(), width=40)


def test_the_threat_is_given_in_full():
    result = evaluate(samples(5), eps=torch.full((5,), 0.1), bounds=(-1, torch.inf), mask=1)
    assert "eps per sample or feature, inputs in [-1, inf], masked" in summary(result)


def test_a_partial_run_is_loud():
    result = evaluate(samples(), max_passes=100)
    assert "PARTIAL: " in summary(result)
    assert f"{result.verdicts.count('unfinished')} unfinished samples as robust" in summary(result)


def test_warnings_stay_text_and_an_unreliable_run_is_loud():
    shown = summary(replace(usual(), warnings=(Notice(" ".join(HOSTILE), "ties", True),)))
    assert f"Warning (ties): {' '.join(SHOWN)}" in shown
    assert "UNRELIABLE: The figure may be far too high (ties)." in shown


def test_the_audit_gives_its_bound():
    shown = summary(replace(usual(), audit=Audit(20, 0, 0.025)))
    assert "20 survivors met the strongest ensemble, which broke none" in shown
    assert "at most 2.50 points" in shown


@pytest.mark.parametrize(
    ("eps", "shown"),
    [
        (8 / 255, "8/255"),
        (float(torch.tensor(8 / 255)), "8/255"),
        (0.5 / 255, "0.5/255"),
        (0.2, "0.2"),
        (0.031, "0.031"),
        (0.0313725, "0.0313725"),
        (1e-6, "1e-06"),
        (0.0, "0"),
        (12.0, "12"),
    ],
)
def test_radii_read_as_people_write_them(eps, shown):
    assert wording.radius(eps) == shown
