"""Examples hold when TF32 moves each margin by 6.5e-3 of the logits' size."""

import pytest
import torch

from jostle import AutoAttack
from jostle.compat import ensemble
from jostle.parts.logits import lead
from tests.compat.toys import admitted, exact_distances, fooled, problem, quick
from tests.linear import exact_margins

pytestmark = pytest.mark.filterwarnings("ignore:AutoAttack")


def attacked(model, x, y, name, eps=0.05, norm="Linf"):
    adversary = quick(AutoAttack(model, norm, eps, 0, True, [name], "custom"), queries=60)
    return adversary.run_standard_evaluation(x, y, return_labels=True)


@pytest.mark.parametrize(("name", "scale"), [("apgd-t", 1), ("fab-t", 1e-3), ("square", 100)])
def test_examples_are_clear_wherever_they_can_be_and_verdicts_stay(name, scale, monkeypatch):
    model, x, y = problem(classes=3, count=64)
    model[1].weight *= scale
    model[1].bias *= scale
    examples, labels = attacked(model, x, y, name)
    size, broken = model(x).topk(2).values.abs().amax(1), labels != y
    can_be_clear = broken & (exact_margins(model, x, y, 0.05) < -1e-2 * size)
    assert can_be_clear.sum() > 10
    assert (lead(model(examples), y) < -6.5e-3 * size)[can_be_clear].all()
    assert admitted(x, examples, eps=0.05)
    assert labels.equal(model(examples).argmax(1))
    monkeypatch.setattr(ensemble, "deepen", lambda *_: None)
    monkeypatch.setattr(ensemble, "clear_margins", lambda sizes, _: 0 * sizes)
    assert (attacked(model, x, y, name)[1] != y).equal(broken)


@pytest.mark.parametrize(("norm", "eps"), [("L2", 0.2), ("L1", 0.5)])
def test_fabs_examples_leave_the_boundary_under_each_norm(norm, eps):
    model, x, y = problem(classes=3, count=32)
    examples, _ = attacked(model, x, y, "fab-t", eps, norm)
    near = exact_distances(model, x, y, norm) < eps / 1.2
    size = model(x).topk(2).values.abs().amax(1)
    assert near.sum() > 5
    assert (lead(model(examples), y) < -6.5e-3 * size)[near].all()
    assert admitted(x, examples, eps=eps, norm=norm)


def test_examples_that_cannot_be_clear_count_and_are_named(capsys):
    def model(inputs):
        return torch.cat([inputs, 0 * inputs + 0.5], 1)

    x, y = torch.full((4, 1), 0.6), torch.zeros(4).long()
    examples, _ = attacked(model, x, y, "apgd-ce", eps=0.1001)
    assert fooled(model, examples, y).all()
    assert "TF32 might undo them: 4" in capsys.readouterr().out
