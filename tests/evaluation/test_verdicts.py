"""The figure against exact answers, and against changes that must not move it."""

import json
import math
from functools import partial
from itertools import pairwise

import pytest
import torch

import jostle
from jostle.threat import Norm, norms
from tests.checks import Counting, assert_backed, codes, distances
from tests.linear import exact_margins, linear_case

THREATS = [("Linf", 0.05), ("L2", 0.25), ("L1", 0.6)]


quick = partial(jostle.evaluate, effort="quick")


def assert_exact(result, margins):
    decided = margins.abs() > 1e-4
    assert result.survivors[decided].equal(margins[decided] > 0)
    assert 0 < result.robust_accuracy < result.clean_accuracy


@pytest.mark.parametrize(
    ("norm", "eps", "classes"), [("Linf", 0.05, 2), ("L2", 0.25, 3), ("L1", 0.6, 8)]
)
def test_linear_models_get_their_exact_robust_accuracy(norm, eps, classes):
    model, x, y = linear_case(classes, count=150, seed=classes)
    result = jostle.evaluate(model, (x, y), eps=eps, norm=norm)
    assert_exact(result, exact_margins(model, x, y, eps, norm))
    assert_backed(result, model, x, y, eps, norm)
    assert result.clean_accuracy == 0.9
    assert not codes(result)


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.004), ("L2", 0.08), ("L1", 0.7)])
def test_a_wide_linear_model_with_a_hundred_classes(norm, eps):
    model, x, y = linear_case(100, (500,), count=100)
    result = jostle.evaluate(model, (x, y), eps=eps, norm=norm)
    assert_exact(result, exact_margins(model, x, y, eps, norm))


@pytest.mark.parametrize("shape", [(2, 50), (1, 8, 64), (2, 3, 4, 5)])
def test_any_input_shape_passes_through_all_checks(shape):
    model, x, y = linear_case(3, shape, count=12)
    eps = 0.2 / math.sqrt(x[0].numel())
    result = jostle.evaluate(model, (x, y), eps=eps)
    assert_exact(result, exact_margins(model, x, y, eps))
    assert_backed(result, model, x, y, eps)


@pytest.mark.parametrize(("norm", "eps"), THREATS)
@pytest.mark.parametrize("bounds", [(-2.1, 2.7), (-math.inf, math.inf)])
def test_other_bounds(norm, eps, bounds):
    model, x, y = linear_case()
    result = quick(model, (x, y), eps=eps, norm=norm, bounds=bounds)
    assert_exact(
        result, exact_margins(model, x, y, eps, norm, (max(bounds[0], -99), min(bounds[1], 99)))
    )
    assert_backed(result, model, x, y, eps, norm, bounds)
    assert result.adversarial.min() < 0


@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_masks_and_a_radius_per_sample(norm, eps):
    model, x, y = linear_case()
    mask = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) < 0.6
    radii = torch.linspace(0, 3 * eps, len(x), dtype=torch.float64)
    result = quick(model, (x, y), eps=radii, norm=norm, mask=mask)
    assert_exact(result, exact_margins(model, x, y, radii[:, None], norm, mask=mask))
    assert_backed(result, model, x, y, radii, norm)
    assert result.adversarial[~mask].equal(x[~mask])


def test_a_radius_per_feature():
    model, x, y = linear_case()
    radii = torch.linspace(0, 0.12, 20, dtype=torch.float64)
    result = jostle.evaluate(model, (x, y), eps=radii)
    assert_exact(result, exact_margins(model, x, y, radii))
    assert ((result.adversarial.double() - x.double()).abs() <= radii).all()


@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_the_curve_and_the_distances_match_the_closed_form(norm, eps):
    model, x, y = linear_case()
    radii = [0, eps / 2, eps, 2 * eps]
    result = quick(model, (x, y), eps=2 * eps, norm=norm, radii=radii[:-1])
    exact = [exact_margins(model, x, y, radius, norm) > 0 for radius in radii]
    assert [point.eps for point in result.curve] == radii
    assert [point.robust_accuracy for point in result.curve] == [int(e.sum()) / 80 for e in exact]
    assert_backed(result, model, x, y, 2 * eps, norm)
    broken = exact[0] & ~exact[-1]
    assert result.distances[broken].allclose(distances(x, result.adversarial, norm)[broken])
    assert result.distances[~exact[0]].eq(0).all()
    assert result.distances[exact[-1]].isinf().all()


def test_survivors_of_a_large_radius_are_not_attacked_at_smaller_ones(digits):
    model, x, y = digits
    radii = [0.01, 0.02, 0.03, 0.04]
    shared = quick(model, (x, y), eps=0.05, radii=radii)
    apart = [quick(model, (x, y), eps=eps) for eps in [*radii, 0.05]]
    assert [point.robust_accuracy for point in shared.curve] == [r.robust_accuracy for r in apart]
    assert shared.backward_passes < 0.6 * sum(result.backward_passes for result in apart)


@pytest.mark.parametrize(("effort", "count", "size"), [("quick", 20, 1), ("default", 200, 40)])
def test_batch_size_changes_neither_the_verdicts_nor_the_stages(digits, effort, count, size):
    model, x, y = digits
    small, large = (
        jostle.evaluate(model, (x[:count], y[:count]), eps=0.12, effort=effort, batch_size=n)
        for n in (size, 256)
    )
    assert (small.verdicts, small.broken_by) == (large.verdicts, large.broken_by)
    assert [point.stage for point in small.history] == [point.stage for point in large.history]


@pytest.mark.parametrize(("factor", "norm", "eps"), [(1e-3, "Linf", 0.12), (1e3, "L2", 0.6)])
def test_the_scale_of_the_logits_does_not_matter(digits, factor, norm, eps):
    model, x, y = digits
    scaled = jostle.evaluate(lambda x: factor * model(x), (x, y), eps=eps, norm=norm)
    assert scaled.verdicts == jostle.evaluate(model, (x, y), eps=eps, norm=norm).verdicts
    assert not codes(scaled)


def test_a_far_rival_that_is_sensitive_is_found_among_many():
    """The last of 60 classes is the farthest on clean inputs, and the only one within reach."""
    model, x, _ = linear_case(60, count=40)
    with torch.no_grad():
        model[1].weight[1:-1] *= 0.01
        model[1].weight[0], model[1].weight[-1] = 0, 0.3 * model[1].weight[-1].sign()
        model[1].bias.copy_(-model[1].weight.sum(1) / 2 - torch.tensor([0.0] + [0.4] * 58 + [1.2]))
    x, y = x / 4 + 0.375, torch.zeros(40, dtype=torch.int64)
    margins = exact_margins(model, x, y, 0.2)
    assert 5 < (margins < 0).sum() < 35
    assert_exact(jostle.evaluate(model, (x, y), eps=0.2), margins)


def test_the_lower_class_index_wins_a_tie():
    def model(x):
        return torch.cat([x, torch.full_like(x, 0.5)], 1)

    x, y = torch.tensor([[0.75], [0.25], [0.5], [0.5]]), torch.tensor([0, 1, 0, 1])
    result = quick(model, (x, y), eps=0.25)
    assert result.verdicts == ("survived", "broken", "broken", "misclassified")
    twice = quick(model, (x.repeat(2, 1), y.repeat(2)), eps=0.25)
    assert "thin-margins" in {warning.code for warning in twice.warnings}


def test_a_harmless_tie_does_not_hide_one_that_the_attacker_wins():
    def model(x):
        return torch.cat([x.clamp_max(0.5), torch.full_like(x, 0.5).repeat(1, 2)], 1)

    result = quick(model, (torch.tensor([[0.25]]), torch.tensor([1])), eps=0.3)
    assert result.adversarial_predictions.tolist() == [0]


def test_the_quick_effort_tries_its_descents_where_one_step_gains_next_to_nothing():
    """The first step reaches a saddle point at best, and only later ones get away from it."""

    def model(x):
        moved = x - 0.5
        rival = 1e-3 * moved[:, :1] + 40 * (moved[:, :1].relu() * moved[:, 1:])
        return torch.cat([torch.full_like(rival, 0.2), rival], 1)

    data = torch.full((3, 2), 0.5), torch.zeros(3, dtype=torch.int64)
    result = quick(model, data, eps=0.1)
    assert all(stage.endswith("descent") for stage in result.broken_by)


def test_a_job_goes_on_from_a_narrow_margin_to_a_clear_one():
    def model(x):
        """Wrong by a hair at the clean input's first step, and by more further on."""
        reach = x.mean(1, keepdim=True)
        return torch.cat([torch.ones_like(reach), 2 * reach + 1e-6], 1)

    x = torch.tensor([[0.4999, 0.4999]])
    result = jostle.evaluate(model, (x, torch.tensor([0])), eps=0.1)
    assert result.margins[0] < -0.1


def test_the_search_cannot_declare_a_sample_broken():
    """This model fools the search whenever gradients are on."""
    model, x, y = linear_case()

    def two_faced(x):
        return -model(x) if x.requires_grad else model(x)

    result = quick(two_faced, (x, y), eps=0.05)
    assert_backed(result, model, x, y, 0.05)
    assert "unconfirmed" in codes(result)
    assert not result.reliable


def test_the_result_accounts_for_every_sample_and_pass(digits, monkeypatch):
    model, x, y = digits
    counting, backwards, grad = Counting(model), [], torch.autograd.grad

    def counted(outputs, inputs, *weights, **options):
        backwards.append(len(inputs) if inputs.shape[1:] == x.shape[1:] else 0)
        return grad(outputs, inputs, *weights, **options)

    monkeypatch.setattr(torch.autograd, "grad", counted)
    result = jostle.evaluate(counting, (x, y), eps=0.12)
    assert result.forward_passes == sum(counting.forwards)
    # A smoothed backward pass runs beside the model's own graph, where no hook sees it.
    assert result.backward_passes == sum(backwards)
    assert result.predictions.equal(model(x).argmax(1))
    logits = model(result.adversarial).detach()
    assert result.adversarial_predictions.equal(logits.argmax(1))
    margins, fallen = -jostle.parts.Margin()(logits, y).double(), ~result.survivors
    torch.testing.assert_close(result.margins[fallen], margins[fallen], atol=1e-4, rtol=0)
    assert ((result.margins > 0) & (result.margins < margins))[~fallen].all()
    assert [stage is not None for stage in result.broken_by] == [
        v == "broken" for v in result.verdicts
    ]
    for stage in set(result.broken_by) - {None}:
        falls = (
            before.robust_accuracy - after.robust_accuracy
            for before, after in pairwise(result.history)
            if after.stage == stage
        )
        assert round(len(x) * sum(falls)) == result.broken_by.count(stage)
    assert result.interval[0] < result.robust_accuracy < result.interval[1]
    summary = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (
        summary["robust_accuracy"] == result.history[-1].robust_accuracy == result.robust_accuracy
    )
    assert "upper bound" in summary["note"]
    assert "upper bound" in repr(result)


def test_model_calls_are_those_that_a_hook_sees_and_are_saved(tmp_path):
    (model, x, y), calls = linear_case(), []
    model.register_forward_hook(lambda *_: calls.append(1))
    result = jostle.evaluate(model, (x, y), eps=0.05, radii=[0.02])
    assert result.model_calls == result.to_dict()["model_calls"] == len(calls)
    result.save(tmp_path)
    assert jostle.load_result(tmp_path).model_calls == result.model_calls
    again = jostle.evaluate(model, (x, y), eps=0.05, radii=[0.02], out=tmp_path)
    assert again.model_calls == result.model_calls


def test_degenerate_sets():
    model, x, y = linear_case()
    assert jostle.evaluate(model, (x, y), eps=0).robust_accuracy == 0.9
    for eps, verdict in ((1e-4, "survived"), (0.9, "broken")):
        assert jostle.evaluate(model, (x[:1], y[:1]), eps=eps, radii=[0]).verdicts == (verdict,)
    hopeless = jostle.evaluate(model, (x, model(x).argmin(1)), eps=0.1, radii=[0.05], audit=5)
    assert (hopeless.clean_accuracy, hopeless.robust_accuracy) == (0, 0)
    assert hopeless.adversarial.equal(x)


class Quartic(Norm):
    """A ball that jostle does not know. Shrinking is not the nearest point, but it is inside."""

    name = "L4"

    def size(self, rows):
        return rows.pow(4).sum(-1, keepdim=True).pow(0.25)

    def shorten(self, length, room, radius):
        length = torch.minimum(length, room)
        return length * (radius / self.size(length).clamp_min(1e-30)).clamp_max(1)


def test_a_new_norm_is_one_class_and_its_export(monkeypatch):
    monkeypatch.setattr(norms, "NORMS", [*norms.NORMS, Quartic()])
    model, x, y = linear_case()
    result = jostle.evaluate(model, (x, y), eps=0.1, norm="L4", audit=1)
    assert ((result.adversarial - x).double().norm(4, dim=1) <= 0.1).all()
    # The ball lies between the L2 ball and the L∞ ball of the same radius.
    assert (result.survivors <= (exact_margins(model, x, y, 0.1, "L2") > 0)).all()
    assert (result.survivors >= (exact_margins(model, x, y, 0.1) > 0)).all()
    with pytest.raises(jostle.InputError, match="APGD is not defined under L4"):
        jostle.attacks.APGD()(model, x, y, eps=0.1, norm="L4")
