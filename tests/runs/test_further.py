"""A folder that holds a run is asked for more."""

import shutil
import time
from functools import partial
from pathlib import Path

import pytest
import torch

import jostle
from jostle.attacks import APGD, pgd
from tests.checks import Counting, assert_backed, codes

pytestmark = pytest.mark.usefixtures("without_reports", "short_square")

EPS = 0.14
SETUP = 50  # the backward passes that every call takes to try the model's gradients


@pytest.fixture
def run(digits, tmp_path):
    """Gives the result, and the backward passes of this call alone."""

    def evaluate(rows=slice(40), out=tmp_path / "run", **options):
        model, x, y = digits
        counting, options = Counting(model), {"eps": EPS, "effort": "quick"} | options
        result = jostle.evaluate(counting, (x[rows], y[rows]), out=out, **options)
        assert_backed(result, model, x[rows], y[rows], EPS)
        if out and result.complete:
            assert not jostle.verify(out, model, (x[rows], y[rows])).failed
        return result, sum(counting.backwards)

    return evaluate


def one_step(model, x, y, share=1.0):
    return pgd(step=share, steps=1)(model, x, y, eps=EPS)


@pytest.mark.parametrize(
    "more",
    [
        {"effort": "default"},
        {"audit": 2},
        {"radii": [0.05, 0.1]},
        {"attacks": [APGD(steps=20)]},
    ],
    ids=lambda more: next(iter(more)),
)
def test_only_the_new_work_is_done(run, more):
    (first, before), (further, added) = run(), run(**more)
    fresh, whole = run(out=None, **more)
    assert added <= whole - 0.7 * before + SETUP
    assert (further.survivors <= first.survivors).all()
    assert (further.verdicts, further.curve) == (fresh.verdicts, fresh.curve)
    assert all(
        old in (None, new) for old, new in zip(first.broken_by, further.broken_by, strict=True)
    )
    again, passes = run()  # it also keeps what it is not asked for again
    assert (again.verdicts, again.curve, again.audit) == (fresh.verdicts, fresh.curve, fresh.audit)
    assert again.forward_passes == further.forward_passes
    assert passes <= SETUP


def test_an_audit_is_not_repeated_by_a_thorough_run(run):
    run(slice(12), effort="default", audit=12)
    assert run(slice(12), effort="thorough")[1] <= SETUP


def test_further_radii_never_raise_the_curve(run):
    first, _ = run(radii=[0.04, 0.08])
    further, _ = run(radii=[0.06, 0.11])
    assert [point.eps for point in further.curve] == [0.04, 0.06, 0.08, 0.11, EPS]
    for old, new in zip(first.curve, further.curve[::2], strict=True):
        assert new.robust_accuracy <= old.robust_accuracy


def test_more_samples_keep_the_examples_of_the_old_ones(run):
    rows = torch.arange(0, 200, 2)
    (first, before), (further, added) = run(rows), run(slice(200))
    whole = run(slice(200), out=None)[1]
    assert added < whole - 0.5 * before + SETUP
    assert (further.survivors[rows] <= first.survivors).all()
    assert run(slice(200))[0].forward_passes == further.forward_passes
    with pytest.raises(jostle.InputError, match="other inputs"):
        run(rows)


def test_more_samples_must_hold_the_old_ones_under_the_same_threat(run):
    eps = torch.linspace(0.1, EPS, 60)
    run(eps=eps[:40])
    with pytest.raises(jostle.InputError, match="other inputs"):
        run(slice(1, 61), eps=eps)
    with pytest.raises(jostle.InputError, match="eps has other values"):
        run(slice(60), eps=eps.flip(0))
    assert run(slice(60), eps=eps)[0].count == 60


def test_new_samples_that_miss_an_earlier_attack_are_named(run):
    run(attacks=[one_step])
    assert "earlier-attacks" not in codes(run(slice(50), attacks=[one_step])[0])
    assert "earlier-attacks" in codes(run(slice(60))[0])


def test_growth_that_is_cut_short_loses_nothing(run, tmp_path):
    first, _ = run()
    partial_result, _ = run(slice(80), effort="thorough", time_limit=1e-6)
    assert not partial_result.complete
    assert (partial_result.survivors[:40] <= first.survivors).all()
    assert jostle.load_result(tmp_path / "run").to_dict() == first.to_dict()
    assert run()[0].verdicts == first.verdicts
    assert run(slice(80))[0].settings["effort"] == "quick"


@pytest.mark.parametrize("name", ["result.safetensors", "origin.safetensors", "manifest.json"])
def test_a_run_that_is_killed_as_it_grows_still_verifies(run, digits, tmp_path, name, monkeypatch):
    model, x, y = digits
    run()

    def rename(draft, path, rename=Path.replace):
        if path.name == name:
            raise KeyboardInterrupt
        return rename(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename)
        with pytest.raises(KeyboardInterrupt):
            run(slice(60))
    held = 40 if name == "result.safetensors" else 60
    assert not jostle.verify(tmp_path / "run", model, (x[:held], y[:held])).failed
    assert run(slice(held))[0].complete


def test_a_runs_samples_may_come_in_another_order(digits, tmp_path):
    model, x, y = digits
    rows, order = torch.arange(40) % 35, torch.randperm(40)  # with copies
    eps, targets = torch.linspace(0.1, 0.2, 40), torch.arange(40) % 10
    evaluate = partial(jostle.evaluate, model, effort="quick", out=tmp_path)
    first = evaluate((x[rows], y[rows]), eps=eps, targets=targets)
    shuffled = x[rows[order]], y[rows[order]]
    outcome = jostle.verify(tmp_path, model, shuffled)
    assert (outcome.checked, outcome.failed) == (first.verdicts.count("broken"), ())
    with pytest.raises(jostle.InputError, match=r"of shape \[50, 1, 8, 8\] in place of \[40,"):
        jostle.verify(tmp_path, model, (x[:50], y[:50]))
    again = evaluate(shuffled, eps=eps[order], targets=targets[order])
    assert again.verdicts == tuple(first.verdicts[row] for row in order)
    assert not jostle.verify(tmp_path, model, (x[rows], y[rows])).failed


def test_the_search_skips_what_an_attack_broke_before_it(run):
    first, _ = run(effort="none", attacks=[one_step])
    further, _ = run()
    assert further.broken_by.count("one_step") == first.verdicts.count("broken") > 0
    assert further.settings["attacks"] == ["one_step"]
    assert [point.stage for point in further.history[:2]] == ["clean pass", "one_step"]
    assert further.history[1].robust_accuracy == first.robust_accuracy


@pytest.mark.parametrize(
    "make",
    [
        lambda share: lambda model, x, y: one_step(model, x, y, share[0]),
        lambda share: pgd(step=share[0], steps=1),
        lambda share: jostle.Attack(
            steps=1, loss=lambda z, y, t: (1 - share[0]) * z[range(len(y)), y]
        ),
    ],
    ids=["function", "built in", "own loss"],
)
def test_an_attack_that_has_changed_runs_again(run, make):
    share = [0.01]
    weak, _ = run(effort="none", attacks={"mine": make(share)})
    share[0] = 2.0
    strong, _ = run(effort="none", attacks={"mine": make(share)})
    assert strong.robust_accuracy < weak.robust_accuracy
    share[0] = 0.01
    assert run(effort="none", attacks={"mine": make(share)})[0].verdicts == strong.verdicts


def test_a_function_gets_further_with_each_call_under_a_time_limit(digits, tmp_path, monkeypatch):
    """The function takes a second for each sample, and a call has time for 10 of the 30."""
    (model, x, y), clock, met = digits, [0], set()
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    rows = (model(x).argmax(1) == y).nonzero()[:30, 0]

    def slow(model, x, y):
        clock[0] += len(x)
        model(x)
        met.update(float(row.square().sum()) for row in x)
        return x

    options = {"eps": EPS, "effort": "none", "attacks": [slow], "out": tmp_path}
    for call in range(1, 6):
        assert not jostle.evaluate(model, (x[rows], y[rows]), time_limit=10, **options).complete
        assert len(met) >= 6 * call
    assert jostle.evaluate(model, (x[rows], y[rows]), time_limit=40, **options).complete


def test_a_copy_of_a_segment_changes_no_verdict(run, tmp_path):
    first, _ = run()
    for path in list((tmp_path / "run" / "segments").iterdir()):
        shutil.copy(path, path.with_stem(f"{path.stem}0"))
    assert run()[0].verdicts == first.verdicts
