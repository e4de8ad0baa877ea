"""Criteria on linear models, whose worst cases have closed forms or are convex programmes."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import jostle
from jostle.attacks import APGD, FAB, Attack, Square
from jostle.criteria import ConfidentMistake, Similarity, Threshold, Tolerance, TopK

FEATURES, COUNT = 8, 30
NORMS = pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.15), ("L2", 0.35)])
FREE = {"bounds": (None, None)}
QUICK = {"effort": "quick", **FREE}


def linear(outputs):
    model, x = (
        nn.Linear(FEATURES, outputs).eval().requires_grad_(False),
        torch.randn(COUNT, FEATURES),
    )
    model.weight.normal_()
    return model, x


def reach(slopes, norm, eps):
    """How far the ball moves each linear function."""
    return eps * slopes.norm(p=1 if norm == "Linf" else 2, dim=-1)


def highest(concave, model, x, norm, eps):
    """The maximum over the ball of the least of some concave functions of the outputs."""
    weight, clean = model.weight.double().numpy(), model(x).double().numpy()
    inside = (lambda v: eps**2 - v[1:] ** 2) if norm == "Linf" else lambda v: eps**2 - v[1:] @ v[1:]
    below = lambda v: concave(clean + weight @ v[1:]) - v[0]  # noqa: E731
    constraints = [{"type": "ineq", "fun": one} for one in (inside, below)]
    start = np.r_[np.min(concave(clean)), np.zeros(FEATURES)]
    return -minimize(lambda v: -v[0], start, constraints=constraints, method="SLSQP").fun


def assert_exact(result, margins):
    assert 3 <= (margins > 0).sum() <= COUNT - 3
    assert torch.equal(result.survivors, margins > 0)
    assert result.reliable


@NORMS
def test_regression_within_a_tolerance(norm, eps):
    model, x = linear(3)
    y = model(x) + 0.3 * torch.randn(COUNT, 3)
    tolerance = float(reach(model.weight, norm, eps).max()) + 0.3
    criterion = Tolerance(tolerance)
    result = jostle.evaluate(model, (x, y), eps=eps, norm=norm, criterion=criterion, **QUICK)
    error = (model(x) - y).abs()
    assert_exact(result, (tolerance - error - reach(model.weight, norm, eps)).amin(1))
    assert result.clean_accuracy == pytest.approx(
        float((error <= tolerance).all(1).double().mean())
    )
    assert torch.equal(result.labels, y)


@NORMS
def test_several_labels_of_which_some_do_not_count(norm, eps):
    model, x = linear(4)
    y = (model(x) > 0.5).long().masked_fill(torch.rand(COUNT, 4) < 0.2, -1)
    result = jostle.evaluate(model, (x, y), eps=eps, norm=norm, criterion=Threshold(0.5), **QUICK)
    margins = (model(x) - 0.5).abs() - reach(model.weight, norm, eps)
    assert_exact(result, margins.masked_fill(y < 0, torch.inf).amin(1))
    flipped = result.adversarial_predictions[~result.survivors]
    answers = (model(result.adversarial) > 0.5).long()
    assert (answers != y)[~result.survivors, flipped].all()


def test_top_k():
    model, x = linear(5)
    y, norm, eps = model(x).argmax(1), "Linf", 0.3

    def margin(row, label):
        pairs = itertools.combinations(set(range(5)) - {label}, 2)
        return -max(
            highest(lambda z, p=pair: z[list(p)] - z[label], model, row, norm, eps)
            for pair in pairs
        )

    result = jostle.evaluate(model, (x, y), eps=eps, norm=norm, criterion=TopK(2), **FREE)
    assert_exact(result, torch.tensor(list(map(margin, x, y.tolist()))))


def test_a_confident_mistake():
    model, x = linear(4)
    y, norm, eps = model(x).argmax(1), "L2", 1.05

    def margin(row, label):
        rivals = set(range(4)) - {label}
        return math.log(0.8) - max(
            highest(lambda z, r=r: z[r] - np.logaddexp.reduce(z), model, row, norm, eps)
            for r in rivals
        )

    asked = {"eps": eps, "norm": norm, **QUICK}
    result = jostle.evaluate(model, (x, y), criterion=ConfidentMistake(0.8), **asked)
    assert_exact(result, torch.tensor(list(map(margin, x, y.tolist()))))
    softmax, criterion = nn.Sequential(model, nn.Softmax(1)), ConfidentMistake(0.8, True)
    assert (
        jostle.evaluate(softmax, (x, y), criterion=criterion, **asked).verdicts == result.verdicts
    )


@pytest.mark.parametrize(("norm", "eps", "same"), [("L2", 0.35, True), ("Linf", 0.15, False)])
def test_the_cosine_of_embeddings(norm, eps, same):
    """In the plane, the cosine is monotone in the angle, whose limits are half-planes."""
    model, x = linear(2)
    outputs, limit = model(x), 0.6
    turn = torch.rand(COUNT) * limit + (0 if same else limit)
    angle = outputs[:, 1].atan2(outputs[:, 0]) + turn
    references = torch.stack([angle.cos(), angle.sin()], 1)
    edges = angle[:, None] + torch.tensor([-limit, limit])
    inward = torch.stack([-edges.sin(), edges.cos()], 2) * torch.tensor([[1], [-1]])
    if same:
        depth = (inward * outputs[:, None]).sum(2) - reach(inward @ model.weight, norm, eps)
        margins = depth.amin(1)
    else:
        cones = zip(inward.double().numpy(), x, strict=True)
        margins = -torch.tensor([highest(cone.dot, model, row, norm, eps) for cone, row in cones])
    criterion = Similarity(math.cos(limit), same)
    result = jostle.evaluate(
        model, (x, references), eps=eps, norm=norm, criterion=criterion, **QUICK
    )
    assert_exact(result, margins)


@given(st.integers(0, 10_000), st.integers(1, 5))
def test_top_k_decides_ties_as_a_stable_sort_does(seed, k):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randint(3, (20, 6), generator=generator).float()
    y = torch.randint(6, (20,), generator=generator)
    inside = (logits.argsort(descending=True, stable=True)[:, :k] == y[:, None]).any(1)
    assert torch.equal((TopK(k)(logits, y) >= 0).all(1), inside)


@given(st.integers(0, 10_000), st.floats(0.05, 0.999), st.sampled_from([1.0, 100.0]))
def test_a_confident_mistake_is_one_by_the_softmax(seed, confidence, scale):
    logits = scale * torch.randn(40, 4, generator=torch.Generator().manual_seed(seed))
    chances, y = logits.double().softmax(1), torch.arange(40) % 4
    mistaken = (chances.argmax(1) != y) & (chances.amax(1) > confidence)
    assert torch.equal((ConfidentMistake(confidence)(logits, y) < 0).any(1), mistaken)


def test_an_output_on_the_threshold_answers_no():
    assert (Threshold()(torch.zeros(1, 2), torch.tensor([[1, 0]])) < 0).tolist() == [[True, False]]


@pytest.mark.parametrize("norm", ["Linf", "L2"])
def test_the_smallest_perturbation(norm):
    model, x = linear(1)
    asked = {"norm": norm, "smallest": True, "criterion": Tolerance(0.5), **QUICK}
    result = jostle.evaluate(model, (x[:10], model(x[:10])[:, 0]), **asked)
    assert result.distances.tolist() == pytest.approx(
        [0.5 / float(reach(model.weight, norm, 1))] * 10, 0.01
    )


def segmentation():
    model = nn.Conv2d(1, 3, 3, padding=1).eval().requires_grad_(False)
    x = torch.rand(6, 1, 5, 5)
    return model, x, model(x).argmax(1)


def centre_keeps_its_class(outputs, labels):
    logits, label = outputs[:, :, 2, 2], labels[:, 2, 2, None]
    return (logits.gather(1, label) - logits).scatter(1, label, torch.inf)


@pytest.mark.parametrize("form", ["tensors", "data set", "loader"])
def test_a_users_criterion_on_dense_outputs_agrees_with_the_classifier_that_it_describes(form):
    model, x, y = segmentation()
    forms = {"tensors": (x, y), "data set": TensorDataset(x, y)}
    data = forms.get(form) or DataLoader(forms["data set"], 4)
    asked = {"eps": 0.1, "effort": "quick"}
    result = jostle.evaluate(model, data, criterion=centre_keeps_its_class, **asked)
    plain = jostle.evaluate(lambda x: model(x)[:, :, 2, 2], (x, y[:, 2, 2]), **asked)
    assert result.verdicts == plain.verdicts
    assert 0 < result.robust_accuracy < 1


def test_a_criterion_without_a_gradient_is_searched_and_said_to_have_none():
    model, x = linear(3)

    def right(outputs, labels):
        return (outputs.argmax(1) == labels).float() - 0.5

    data = x[:6], model(x[:6]).argmax(1)
    result = jostle.evaluate(model, data, eps=0.2, criterion=right, **QUICK)
    assert "broken" in result.verdicts
    assert not result.reliable


def test_a_run_is_stored_reported_verified_and_refused_under_another_criterion(tmp_path):
    model, x = linear(2)
    data = x, model(x) + 0.5 * torch.randn(COUNT, 2)
    asked = {"eps": 0.1, "radii": [0.05], "out": tmp_path, **QUICK}
    result = jostle.evaluate(model, data, criterion=Tolerance(1.25), **asked)
    assert jostle.load_result(tmp_path).to_dict() == result.to_dict()
    for text in (result.methods, (tmp_path / "report.html").read_text(), result._repr_html_()):
        assert "miss a label by more than 1.25" in text
    assert json.loads((tmp_path / "result.json").read_text())["question"] != "robust accuracy"
    assert "prediction" not in result.to_frame()
    checked = jostle.verify(tmp_path, model, data)
    assert (checked.checked, checked.failed) == (result.verdicts.count("broken"), ())
    with pytest.raises(jostle.InputError, match="different run: criterion was"):
        jostle.evaluate(model, data, criterion=Tolerance(2.0), **asked)
    with pytest.raises(jostle.InputError, match="no classes"):
        result.plot("classes")


def test_a_function_that_has_changed_does_not_get_the_old_result(tmp_path):
    model, x = linear(1)
    data, asked = (x, model(x)), {"eps": 0.1, "out": tmp_path, **QUICK}
    jostle.evaluate(model, data, criterion=lambda out, y: 5 - (out - y), **asked)
    with pytest.raises(jostle.InputError, match="different run"):
        jostle.evaluate(model, data, criterion=lambda out, y: 0.1 - (out - y), **asked)
    with pytest.raises(jostle.InputError, match="Pass it as criterion"):
        jostle.verify(tmp_path, model, data)
    assert not jostle.verify(tmp_path, model, data, criterion=lambda out, y: 5 - (out - y)).failed


@pytest.mark.parametrize("attack", [Attack(), APGD(steps=20), FAB(steps=10), Square(queries=300)])
def test_direct_attacks_pursue_a_criterion(attack):
    model, x = linear(1)
    tolerance = 0.5 * float(reach(model.weight, "Linf", 0.1))
    points = attack(model, x, model(x), eps=0.1, criterion=Tolerance(tolerance), bounds=(-9, 9))
    assert ((model(points) - model(x)).abs() >= tolerance).all()


@pytest.mark.parametrize(("kind", "reduction"), [(Attack, "sum"), (Attack, "none"), (APGD, "none")])
@pytest.mark.filterwarnings("ignore:jostle .reduced-loss")
def test_an_own_loss_takes_outputs_of_any_shape(kind, reduction):
    model, x, y = segmentation()

    def loss(outputs, labels, targets):
        return -outputs[:, 0].sum() if reduction == "sum" else -outputs[:, 0] + 0 * labels

    points = kind(loss=loss, steps=10)(model, x, y, eps=0.05, bounds=(-1, 2))
    (slope,) = torch.autograd.grad(loss(model(x.requires_grad_()), y, None).sum(), x)
    torch.testing.assert_close(points, x + 0.05 * slope.sign(), atol=2e-3, rtol=0)


def test_a_function_among_the_attacks_gets_the_outputs_and_the_labels_as_given():
    model, x, y = segmentation()

    def step(model, x, labels):
        loss = cross_entropy(model(x.requires_grad_()), labels)
        return (x + 0.3 * torch.autograd.grad(loss, x)[0].sign()).clamp(0, 1)

    asked = {"eps": 0.3, "criterion": centre_keeps_its_class, "effort": "none"}
    result = jostle.evaluate(model, (x, y), attacks=[step], **asked)
    expected = model(step(model, x.clone(), y)).argmax(1)[:, 2, 2] == y[:, 2, 2]
    assert torch.equal(result.survivors, expected)


def test_the_threshold_of_a_single_output_is_stated_and_can_be_chosen():
    x, reference = torch.randn(COUNT, 3), torch.ones(1, 3)
    verifier, y = lambda x: cosine_similarity(x, reference), cosine_similarity(x, reference) > 0.4
    asked = {"eps": 0.01, **QUICK}
    usual = jostle.evaluate(verifier, (x, y), **asked)
    assert "class 1 above 0." in {one.code: one for one in usual.warnings}["single-output"]
    chosen = jostle.evaluate(verifier, (x, y), criterion=Threshold(0.4), **asked)
    assert usual.clean_accuracy < chosen.clean_accuracy == 1


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"criterion": TopK(2), "targets": 1}, "targets cannot be combined with a criterion"),
        ({"criterion": TopK(2), "reject": 1}, "reject cannot be combined with a criterion"),
        ({"criterion": TopK}, "with the parentheses"),
        ({"criterion": TopK(3)}, "below the model's 3 classes"),
        ({"criterion": TopK(2, probabilities=True)}, "probabilities=False"),
        ({"criterion": Tolerance(1.0)}, "a label for each output"),
        ({"criterion": lambda out, y: out.argmax(1) == y}, "returned torch.bool"),
        ({"criterion": lambda out, y: out.mean()}, r"of shape \(\)"),
        ({"criterion": lambda out, y: out @ out}, "The criterion failed on outputs of shape"),
        ({"criterion": lambda out, y: out[:, :1] - y}, "pairs every output with every label"),
        ({"criterion": lambda out, y: out * torch.nan}, "criterion's margin holds NaN"),
    ],
)
def test_what_does_not_fit_is_refused_before_the_search(asked, message):
    model, x = linear(3)
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(model, (x, model(x).argmax(1)), eps=0.1, **asked, **FREE)


def test_probabilities_are_not_taken_for_logits():
    model, x = linear(3)
    softmax, data = nn.Sequential(model, nn.Softmax(1)), (x, model(x).argmax(1))
    with pytest.raises(jostle.InputError, match="give ConfidentMistake probabilities=True"):
        jostle.evaluate(softmax, data, eps=0.1, criterion=ConfidentMistake(), **FREE)
