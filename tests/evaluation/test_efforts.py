from dataclasses import replace
from functools import partial

import pytest
import torch

import jostle
from jostle.results.statistics import most_unseen
from jostle.search.efforts import plan_for
from tests.checks import assert_backed, evaluate_with


@pytest.mark.usefixtures("short_square")
def test_more_effort_costs_more_and_never_leaves_more(digits):
    model, x, y = digits
    quick, default, thorough = (
        jostle.evaluate(model, (x[:40], y[:40]), eps=0.12, effort=effort)
        for effort in ("quick", "default", "thorough")
    )
    assert quick.forward_passes < default.forward_passes < thorough.forward_passes
    assert (thorough.survivors <= default.survivors).all()
    assert (default.survivors <= quick.survivors).all()
    assert all(name in thorough.check.attack for name in ("APGD-CE", "APGD-T", "FAB-T", "Square"))
    assert (thorough.check.checked, thorough.check.bound) == (default.survivors.sum(), 0)
    assert quick.check is None
    assert_backed(thorough, model, x[:40], y[:40], 0.12)


@pytest.mark.usefixtures("short_square")
def test_a_clean_audit_bounds_what_the_rest_could_hide(digits):
    model, x, y = digits
    result = jostle.evaluate(model, (x, y), eps=0.05, audit=20)
    survivors = int(result.survivors.sum())
    assert (result.audit.audited, result.audit.broken) == (30, 0)
    assert result.audit.bound == most_unseen(survivors - 10, 20) / 200 > 0


def test_an_audit_that_breaks_a_sample_goes_on_to_all(digits):
    model, x, y = digits
    data = x[:60], y[:60]
    full = jostle.evaluate(model, data, eps=0.15)

    def sweep_alone(situation):
        plan = replace(plan_for(situation), ladders=(), checks=())
        return plan.with_attacks(lambda one: None if one.name in ("FAB-T", "Square") else one)

    weak = evaluate_with(sweep_alone, model, data, eps=0.15)
    audited = evaluate_with(sweep_alone, model, data, eps=0.15, audit=1)
    assert audited.verdicts == full.verdicts
    assert audited.audit.audited == weak.survivors.sum()
    assert audited.audit.broken == weak.survivors.sum() - full.survivors.sum() > 0
    assert audited.audit.bound == 0


def test_the_seed_decides_the_run(digits):
    model, x, y = digits
    quick = partial(jostle.evaluate, model, (x, y), eps=0.15, effort="quick")
    first, again, other = (quick(seed=seed) for seed in (1, 1, 2))
    assert first.adversarial.equal(again.adversarial)
    assert torch.equal(first.margins, again.margins)
    assert not torch.equal(first.margins, other.margins)
