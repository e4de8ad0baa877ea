"""Models that are not PyTorch, against enumeration and closed forms."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import jostle
from jostle.attacks import Square
from jostle.criteria import Tolerance

FREE = {"bounds": (None, None)}


def table(features=4, classes=2, seed=0):
    """Training rows and labels, and 100 others. The values are exact in float32."""
    x, y = make_classification(
        400, features, n_informative=features, n_redundant=0, n_classes=classes, random_state=seed
    )
    x = x.astype(np.float32).astype(float)
    return x[100:], y[100:], x[:100], y[:100]


def codes(result):
    return [warning.code for warning in result.warnings]


def splits_of(model):
    """The feature and the threshold of every split."""
    if hasattr(model, "get_booster"):
        nodes = model.get_booster().trees_to_dataframe().dropna(subset="Split")
        return nodes.Feature.str[1:].astype(int).to_numpy(), nodes.Split.to_numpy()
    trees = [one.tree_ for one in np.ravel(getattr(model, "estimators_", model))]
    return np.hstack([t.feature for t in trees]), np.hstack([t.threshold for t in trees])


def survive_every_cell(model, x, y, eps):
    features, thresholds = splits_of(model)

    def values(feature, centre):
        cuts = thresholds[(features == feature) & (abs(thresholds - centre) < eps)]
        edges = np.unique([centre - eps, *cuts, centre + eps])
        return (edges[1:] + edges[:-1]) / 2

    cells = [np.array(list(itertools.product(*map(values, range(len(row)), row)))) for row in x]
    answers = np.split(model.predict(np.vstack(cells)), np.cumsum(list(map(len, cells)))[:-1])
    return np.array([(some == label).all() for some, label in zip(answers, y, strict=True)])


def xgboost():
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=30, max_depth=3, n_jobs=1)


@pytest.mark.parametrize(
    ("build", "unit"),
    [
        (lambda: DecisionTreeClassifier(random_state=0), 1),
        (lambda: RandomForestClassifier(15, max_depth=6, random_state=0), 1),
        (lambda: GradientBoostingClassifier(n_estimators=30, random_state=0), 1),
        (xgboost, 10_000),
    ],
    ids=["tree", "forest", "boosted", "xgboost in the thousands"],
)
def test_trees_end_within_one_sample_of_trying_every_cell(build, unit):
    x_train, y_train, x, y = table(classes=3)
    model, x, eps = build().fit(unit * x_train, y_train), unit * x, unit * 0.3
    result = jostle.evaluate(model, (x, y), eps=eps, **FREE)
    exact = survive_every_cell(model, x, y, eps)
    assert 10 < exact.sum() <= result.survivors.sum() <= exact.sum() + 1
    assert np.array_equal(model.predict(result.adversarial.numpy()) == y, result.survivors)
    assert (codes(result), result.backward_passes) == (["black-box"], 0)
    assert "black-box access" in result.methods


def margins_of(model, x, y):
    """Each sample's margins to all classes, and their slopes."""
    weight, bias = model.coef_, model.intercept_
    if len(weight) == 1:
        weight, bias = np.vstack([0 * weight, weight]), np.r_[0, bias]
    logits = x @ weight.T + bias
    margins = logits[np.arange(len(x)), y, None] - logits
    margins[np.arange(len(x)), y] = np.inf
    return margins, weight[y, None] - weight


@pytest.mark.parametrize(
    ("norm", "dual", "eps"), [("Linf", 1, 0.2), ("L2", 2, 0.5), ("L1", np.inf, 1)]
)
@pytest.mark.parametrize("form", ["estimator", "probabilities", "function"])
@pytest.mark.parametrize("classes", [2, 6])
def test_a_logistic_regression_gets_its_exact_figure_cheaply(classes, form, norm, dual, eps):
    x_train, y_train, x, y = table(10, classes)
    model = LogisticRegression().fit(x_train, y_train)
    given = {
        "estimator": model,
        "probabilities": jostle.BlackBox(model.predict_proba),
        "function": lambda x: torch.from_numpy(model.predict_proba(x.numpy())),
    }[form]
    result = jostle.evaluate(given, (x, y), eps=eps, norm=norm, **FREE)
    margins, slopes = margins_of(model, x, y)
    exact = (margins > eps * np.linalg.norm(slopes, dual, axis=2)).all(1)
    assert np.array_equal(result.survivors, exact)
    assert result.forward_passes <= 150 * len(x)
    assert (codes(result), result.reliable) == (["black-box"], True)


@pytest.mark.parametrize("norm", ["Linf", "L2"])
def test_the_smallest_perturbations_of_a_black_box(norm):
    x_train, y_train, x, y = table(5)
    model, x, y = LogisticRegression().fit(x_train, y_train), x[:12], y[:12]
    result = jostle.evaluate(model, (x, y), norm=norm, smallest=True, **FREE)
    margins, slopes = margins_of(model, x, y)
    exact = (margins / np.linalg.norm(slopes, 1 if norm == "Linf" else 2, axis=2)).min(1).clip(0)
    assert result.distances.tolist() == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize(("features", "eps"), [(6, 0.2), (66, 0.25)])
def test_labels_alone_come_close_to_the_exact_figure(features, eps):
    x_train, y_train, x, y = table(features)
    model, x, y = LogisticRegression().fit(x_train, y_train), x[:30], y[:30]
    names = np.array(["no", "yes"])
    box = jostle.BlackBox(lambda x: names[model.predict(x)], classes=names)
    result = jostle.evaluate(box, (x, names[y]), eps=eps, effort="quick", **FREE)
    margins, slopes = margins_of(model, x, y)
    exact = (margins > eps * np.abs(slopes).sum(2)).all(1).sum()
    assert exact <= result.survivors.sum() <= exact + 1 < 30 * result.clean_accuracy - 2
    assert "model's labels" in result.methods


@pytest.fixture(scope="module")
def digits():
    """A network of ten classes on 8 × 8 images, and 16 of those."""
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    x = x.view(-1, 1, 8, 8).float() / 16
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[16:600]), y[16:600]).backward()
        optimizer.step()
    return model.eval().requires_grad_(False), x[:16], y[:16]


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.12), ("L2", 0.7)])
def test_labels_alone_find_the_nearest_of_many_classes(digits, norm, eps):
    model, x, y = digits
    box = jostle.BlackBox(lambda x: model(torch.tensor(x)).argmax(1), classes=10)
    seen = jostle.evaluate(model, (x, y), eps=eps, norm=norm)
    hidden = jostle.evaluate(box, (x, y), eps=eps, norm=norm, effort="quick")
    assert hidden.survivors.sum() <= seen.survivors.sum() + 1 < 10


def test_scores_that_are_flat_hide_nothing():
    x_train, y_train, x, y = table(24)
    model, x, y = LogisticRegression().fit(x_train, y_train), x[:30], y[:30]
    box = jostle.BlackBox(lambda x: 0.05 + np.round(model.predict_proba(x)) * [0.8, 0.9])
    result = jostle.evaluate(box, (x, y), eps=1.0, norm="L2", effort="quick", **FREE)
    margins, slopes = margins_of(model, x, y)
    exact = (margins > np.linalg.norm(slopes, axis=2)).all(1).sum()
    assert exact <= result.survivors.sum() <= exact + 1 < 30 * result.clean_accuracy - 2


def test_a_model_of_whole_numbers_is_asked_about_no_others():
    weight, x = np.arange(20) % 5 - 2.0, np.random.default_rng(0).integers(0, 10, (20, 20))

    def predict(x):
        assert np.array_equal(x, x.round().clip(-20, 30))
        return (x @ weight > 0.5).astype(int)

    box, data = jostle.BlackBox(predict, classes=2), (x.astype(float), predict(x))
    result = jostle.evaluate(box, data, eps=1, integer=True, bounds=(-20, 30), effort="quick")
    assert np.array_equal(result.survivors, abs(x @ weight - 0.5) > abs(weight).sum())


def test_a_search_that_was_still_finding_examples_is_unreliable():
    weight, x = np.random.default_rng(0).normal(size=(60, 2)), table(60)[2] / 4
    box, y = jostle.BlackBox(lambda x: (x @ weight).argmax(1), 2), (x @ weight).argmax(1)
    result = jostle.evaluate(box, (x, y), eps=0.08, effort="quick", **FREE)
    assert [one.code for one in result.warnings if one.unreliable] == ["still-finding"]


@pytest.mark.parametrize("asked", [{"eps": 1e-3, "targets": 1}, {"eps": 1, "norm": "L0"}])
def test_labels_alone_are_unreliable_for_a_target_or_a_count_on_many_features(asked):
    model = jostle.BlackBox(lambda x: (x.mean(1) > 0.9).astype(int), classes=2)
    data = torch.full((4, 100), 0.5), torch.zeros(4, dtype=torch.int64)
    result = jostle.evaluate(model, data, **asked, max_passes=2000)
    assert any(one.code == "labels-only" and one.unreliable for one in result.warnings)


def test_predict_decides_where_the_scores_say_otherwise():
    x_train, y_train, x, y = table()
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(x_train, y_train)
    result = jostle.evaluate(model, (x, y), eps=0.1, **FREE)
    odds = model.estimator_.decision_function(x) - np.log(4)
    exact = np.where(y, odds, -odds) > 0.1 * np.abs(model.estimator_.coef_).sum()
    assert np.array_equal(result.survivors, exact)


def test_an_estimator_takes_its_own_labels_and_columns_by_name(tmp_path):
    x_train, y_train, x, y = table(classes=3)
    columns, labels = list("abcd"), np.array([-1, 7, 1])
    model = LogisticRegression().fit(pd.DataFrame(x_train, columns=columns), labels[y_train])
    frame = pd.DataFrame(x, columns=columns)
    data = frame[columns[::-1]], pd.Series(labels[y])
    asked = {"eps": {"a": 1.0}, "targets": 1, "effort": "quick"}
    result = jostle.evaluate(model, data, out=tmp_path, **asked, **FREE)
    reached = [
        model.predict(frame.assign(a=frame.a + step)) == 1 for step in np.linspace(-1, 1, 99)
    ]
    assert np.array_equal(result.survivors, ~np.any(reached, 0) & (labels[y] != 1))
    assert result.question == "robustness against target 1"
    assert not jostle.verify(tmp_path, model, data).failed
    with pytest.raises(jostle.InputError, match="label 0 is none of the model's classes"):
        jostle.evaluate(model, (frame, 0 * y), eps=0.1, **FREE)


def test_a_regressor_under_a_criterion():
    x = table()[2]
    y = x @ [1, -2, 0.5, 0] + np.random.default_rng(0).normal(0, 0.3, 100)
    model = LinearRegression().fit(x, y)
    result = jostle.evaluate(model, (x, y), eps=0.1, criterion=Tolerance(0.6), **FREE)
    exact = abs(model.predict(x) - y) + 0.1 * abs(model.coef_).sum() < 0.6
    assert np.array_equal(result.survivors, exact)


def test_a_direct_attack_takes_an_estimator():
    x_train, y_train, x, y = table()
    model = LogisticRegression().fit(x_train, y_train)
    points = Square(queries=100)(model, x, y, eps=0.6, **FREE)
    assert model.score(points.numpy(), y) < model.score(x, y) - 0.1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jostle.BlackBox(lambda x: x.argmax(1)), "say which there are"),
        (jostle.BlackBox(lambda x: x.argmax(1), classes=2), "none of its classes"),
        (lambda x: x.argmax(1), "use jostle.BlackBox"),
    ],
)
def test_labels_without_their_classes_are_refused(model, message):
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(model, table()[2:], eps=0.1, **FREE)


def one_hot_case(kind):
    """Two numbers, and three categories of 3, 4 and 5 values."""
    generator = np.random.default_rng(0)
    raw = pd.DataFrame(generator.random((600, 2)), columns=["age", "pay"])
    raw = raw.assign(**{name: generator.integers(n, size=600) for name, n in SIZES.items()})
    frame = pd.get_dummies(raw, columns=list(SIZES))
    torch.manual_seed(3)
    network = nn.Sequential(nn.Linear(14, 16), nn.ReLU(), nn.Linear(16, 2)).double().eval()
    with torch.no_grad():
        network[0].weight[:, :2] *= 20
        network[2].bias -= network(torch.tensor(frame.to_numpy(float))).median(0).values

    def predict(rows):
        return network(torch.tensor(rows)).argmax(1).numpy()

    y = predict(frame.to_numpy(float))
    if kind == "network":
        return network, predict, frame[:100], y[:100]
    forest = RandomForestClassifier(10, max_features=7, random_state=0)
    forest.fit(frame.to_numpy(float)[100:], y[100:])
    return forest, forest.predict, frame[:100], y[:100]


SIZES = {"job": 3, "town": 4, "car": 5}


@pytest.mark.parametrize("kind", ["network", "forest"])
@pytest.mark.parametrize(
    ("threat", "most"),
    [({"eps": 0}, 3), ({"eps": 1, "norm": "L0", "mask": {"age": False, "pay": False}}, 1)],
)
def test_categories_change_as_one_feature_and_stay_valid(kind, threat, most):
    model, predict, frame, y = one_hot_case(kind)
    result = jostle.evaluate(model, (frame, y), one_hot=list(SIZES), **threat)
    choices = np.array([np.hstack(c) for c in itertools.product(*map(np.eye, SIZES.values()))])
    exact = 0
    for row, label in zip(frame.to_numpy(float), y, strict=True):
        near = choices[abs(choices - row[2:]).sum(1) <= 2 * most]
        exact += (predict(np.hstack([np.tile(row[:2], (len(near), 1)), near])) == label).all()
    assert 10 < exact <= result.survivors.sum() <= exact + 1 < 100 * result.clean_accuracy - 3
    assert {tuple(row) for row in result.adversarial[:, 2:].tolist()} <= set(map(tuple, choices))
    assert "any category in 3 one-hot groups" in result.methods


def test_a_mask_rules_out_a_category_and_an_invalid_candidate_does_not_count(tmp_path):
    model, _, frame, y = one_hot_case("network")
    asked = {"eps": 0.05, "one_hot": list(SIZES), "mask": {"car_0": False}}
    result = jostle.evaluate(model, (frame, y), effort="quick", out=tmp_path, **asked)
    assert np.array_equal(result.adversarial[:, 9], frame.car_0)
    assert not jostle.verify(tmp_path, model, (frame, y)).failed
    invalid = frame.assign(job_0=True, job_1=True).astype(float)
    given = jostle.evaluate(model, (frame, y), examples=invalid, effort="none", **asked)
    assert "broken" not in given.verdicts


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"one_hot": [["job_0", "job_1"]]}, "group that has no single 1"),
        ({"one_hot": ["colour"]}, "two columns or more"),
        ({"one_hot": ["job", ["job_0", "car_0"]]}, "in two groups"),
        ({"one_hot": "job", "norm": "L2"}, "one_hot needs norm='Linf'"),
    ],
)
def test_groups_that_are_none_are_refused(asked, message):
    model, _, frame, y = one_hot_case("network")
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(model, (frame, y), eps=0.1, **asked)
