"""L0, patches, bounds for each feature and whole numbers, against closed forms on linear models."""

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import jostle
from jostle.attacks import APGD, Attack, Square, pgd
from jostle.threat import Threat
from tests.checks import codes
from tests.linear import exact_margins, linear_case

IMAGE = (2, 5, 6)


def margins_and_drops(model, x, y, low=0.0, high=1.0):
    """For each sample and class: the margin, and by how much each value alone can lower it."""
    weight, flat = model[1].weight.detach(), x.flatten(1)[:, None]
    slopes, logits = weight[y][:, None] - weight, model(x).detach()
    margins = (logits.gather(1, y[:, None]) - logits).scatter(1, y[:, None], torch.inf)
    return margins, torch.maximum(slopes * (flat - low), slopes * (flat - high))


def confident(shape, count=40):
    """Inputs far from the boundaries, which a few pixels do not always break."""
    model, x, y = linear_case(shape=shape, count=count)
    pull = (model[1].weight[y] - model[1].weight.mean(0)).detach().sign().view_as(x)
    return (
        model,
        (x + torch.linspace(0, 0.3, count).view(-1, *[1] * len(shape)) * pull).clamp(0, 1),
        y,
    )


def assert_exact(result, least):
    assert 0 < (least > 0).sum() < len(least) - 5
    assert result.survivors.equal(least > 0)


@pytest.mark.parametrize(("shape", "count"), [((30,), 2), (IMAGE, 3)])
def test_l0_changes_the_best_pixels_in_all_their_channels(shape, count):
    model, x, y = confident(shape)
    margins, drops = margins_and_drops(model, x, y)
    by_pixel = drops.unflatten(2, (-1, 30)).sum(2)
    result = jostle.evaluate(model, (x, y), norm="L0", eps=count, radii=[1])
    assert_exact(result, (margins - by_pixel.topk(count).values.sum(2)).amin(1))
    changed = (result.adversarial != x).flatten(1).unflatten(1, (-1, 30)).any(1).sum(1)
    assert changed.max() == count
    assert changed.double().equal(result.distances.nan_to_num(posinf=0))
    at_one = (margins - by_pixel.amax(2)).amin(1) > 0
    assert result.curve[0].robust_accuracy == int(at_one.sum()) / len(x)


@pytest.mark.parametrize("eight_bit", [False, True])
def test_a_patch_goes_to_its_best_place(eight_bit):
    model, x, y = confident(IMAGE)
    x = (x * 255).round() / 255
    margins, drops = margins_and_drops(model, x, y)
    places = drops.unflatten(2, IMAGE).sum(2).unfold(2, 2, 1).unfold(3, 3, 1).sum((4, 5))
    result = jostle.evaluate(model, (x, y), patch=(2, 3), eight_bit=eight_bit)
    assert_exact(result, (margins - places.amax((2, 3))).amin(1))
    for changed in (result.adversarial != x).any(1)[result.distances.isfinite()]:
        if len(cells := changed.nonzero()):
            assert (cells.amax(0) - cells.amin(0) < torch.tensor([2, 3])).all()


def test_the_checker_refuses_what_no_patch_covers():
    x, rows = torch.zeros(3, *IMAGE), torch.arange(3)
    candidates = x.clone()
    candidates[0, :, 3:5, 3:6] = candidates[1, 0, 0:3, 0] = 1
    candidates[2, 0, 0, 0] = candidates[2, 1, 0, 3] = 1e-20
    threat = Threat.build(x.shape, None, patch=(2, 3))
    assert threat.admits(x, candidates, rows).tolist() == [True, False, False]


@pytest.mark.parametrize("form", ["feature", "channel", "sample"])
def test_each_feature_keeps_to_its_own_bounds(form):
    model, x, y = confident(IMAGE)
    given = {
        "feature": (x.amin(0) / 2, torch.rand(IMAGE, generator=torch.manual_seed(0)) + 1),
        "channel": ([0, -0.5], [1, 1.2]),
        "sample": (x, 1.0),  # values may only rise
    }[form]
    low, high = (torch.as_tensor(end).view(2, 1, 1) if form == "channel" else end for end in given)
    low, high = (x - 0.15).clamp_min(low), (x + 0.15).clamp_max(high)
    margins, drops = margins_and_drops(
        model, x, y, low.flatten(1)[:, None], high.flatten(1)[:, None]
    )
    result = jostle.evaluate(model, (x, y), eps=0.15, bounds=given, effort="quick")
    assert_exact(result, (margins - drops.sum(2)).amin(1))
    assert (result.adversarial - result.adversarial.clamp(low, high)).abs().max() < 1e-6


@pytest.mark.parametrize(
    ("norm", "eps", "dtype"),
    [
        ("Linf", 1.7, torch.float32),
        ("Linf", 1.7, torch.float64),
        ("L1", 7, torch.float32),
        ("L2", 1, torch.float64),
        ("L0", 1, torch.float32),
    ],
)
def test_whole_numbers_stay_whole_and_use_the_whole_radius(norm, eps, dtype):
    model, x, y = linear_case(count=40)
    model, x = model.to(dtype), (10 * x).round().to(dtype)
    model[1].weight.data /= 10
    step = 10 if norm == "L0" else 1
    low, high = (x[:, None] - step).clamp_min(0), (x[:, None] + step).clamp_max(10)
    margins, drops = margins_and_drops(model, x, y, low, high)
    fall = drops.sum(2) if norm == "Linf" else drops.amax(2)
    if norm == "L1":  # the seven best single steps
        reached = [
            margins_and_drops(
                model, x, y, (x[:, None] - n).clamp_min(0), (x[:, None] + n).clamp_max(10)
            )[1]
            for n in range(8)
        ]
        fall = torch.stack(reached, 3).diff(dim=3).flatten(2).topk(7).values.sum(2)
    result = jostle.evaluate(model, (x, y), eps=eps, norm=norm, bounds=(0, 10), integer=True)
    assert result.survivors.equal((margins - fall).amin(1) > 0)
    assert "broken" in result.verdicts
    assert not result.adversarial.frac().any()


@given(st.sampled_from(["Linf", "L2", "L1", "L0"]), st.integers(1, 4), st.integers(0, 10**6))
def test_a_snapped_point_is_admitted_and_stays_where_it_is(norm, eps, seed):
    generator, rows = torch.Generator().manual_seed(seed), torch.arange(8)
    whole = torch.rand(6, generator=generator) < 0.6
    x = 5 * torch.rand(8, 6, generator=generator)
    x = x.round().where(whole, x)
    threat = Threat.build(x.shape, eps, norm, (0, [5, 6, 7, 8, 9, 10]), integer=whole)
    region = threat.around(x, rows)
    snapped = region.snap(region.project(x + 3 * torch.randn(8, 6, generator=generator)))
    assert threat.admits(x, snapped, rows).all()
    assert region.snap(snapped).equal(snapped)
    assert not whole.any() or not threat.admits(x, x + 0.25 * whole, rows).any()


def test_columns_can_be_named():
    model, x, y = confident((4,))
    x[:, 2] = x[:, 2].round()
    frame = pd.DataFrame(x.numpy(), columns=["a", "b", "Count", "d"])
    named = {
        "eps": {"a": 0.2, "count": 1, "d": 0.3},
        "mask": ["a", "b", "Count"],
        "bounds": {"a": (0, None), "Count": (0, 1)},
        "integer": ["Count"],
    }
    inf = torch.inf
    plain = {
        "eps": [[0.2, 0, 1, 0.3]],
        "mask": [1, 1, 1, 0],
        "bounds": ([0, -inf, 0, -inf], [inf, inf, 1, inf]),
        "integer": [2],
    }
    first = jostle.evaluate(model, (frame, y), effort="quick", **named)
    assert first.adversarial.equal(
        jostle.evaluate(model, (x, y), effort="quick", **plain).adversarial
    )
    assert (first.adversarial != x).any(0).tolist() == [True, False, True, False]


@pytest.mark.parametrize("threat", [{"norm": "L0", "eps": 3}, {"patch": 2}])
@pytest.mark.parametrize("attack", [Attack(steps=20, rivals=4), Square(queries=300)])
def test_direct_attacks_keep_to_the_threat_and_break_most_of_what_the_search_does(attack, threat):
    model, x, y = confident(IMAGE)
    examples = attack(model, x, y, **threat)
    direct = jostle.evaluate(model, (x, y), examples=examples, effort="none", **threat)
    assert "outside-threat" not in [warning.code for warning in direct.warnings]
    best = jostle.evaluate(model, (x, y), effort="quick", **threat).verdicts.count("broken")
    assert direct.verdicts.count("broken") > best / 2 > 3


def test_a_full_radius_is_allowed_under_a_mask():
    model, x, y = confident(IMAGE)
    mask = torch.zeros(IMAGE)
    mask[:, :2, :2] = 1
    margins, drops = margins_and_drops(model, x, y)
    result = jostle.evaluate(model, (x, y), eps=1.0, mask=mask, effort="quick")
    assert_exact(result, (margins - drops @ mask.flatten()).amin(1))


def test_a_folder_keeps_its_threat(tmp_path):
    model, x, y = confident(IMAGE)
    for name, threat, other in [
        ("patch", {"patch": (2, 3)}, {"patch": (3, 2)}),
        ("bounds", {"eps": 2, "norm": "L0", "bounds": (0, [1, 2])}, {"bounds": (0, [2, 1])}),
    ]:
        ask = {"out": tmp_path / name, "effort": "quick"} | threat
        result = jostle.evaluate(model, (x, y), **ask)
        check = jostle.verify(tmp_path / name, model, (x, y))
        assert (check.checked, check.failed) == (result.verdicts.count("broken"), ())
        with pytest.raises(jostle.InputError, match="different run"):
            jostle.evaluate(model, (x, y), **ask | other)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        ({}, "Give the radius"),
        ({"norm": "L0", "eps": 0.5}, "whole number"),
        ({"norm": "L0", "eps": 30}, "whole box"),
        ({"norm": "L0", "eps": 2, "bounds": (0, torch.inf)}, "L0.*infinite"),
        ({"norm": "L0", "eps": 2, "attacks": APGD()}, "APGD is not defined under L0"),
        ({"patch": 2, "attacks": pgd()}, "not defined under patch"),
        ({"patch": 2, "eps": 0.1}, "patch.*eps"),
        ({"patch": 6}, "does not fit"),
        ({"patch": 2, "smallest": True}, "smallest cannot be combined with a patch"),
        ({"patch": 2, "radii": [1]}, "radii cannot be combined with a patch"),
        ({"smallest": True, "audit": 5}, "audit"),
        ({"smallest": True, "eps": torch.full(IMAGE, 0.1)}, "radius for each feature"),
        ({"eps": 0.1, "eight_bit": True, "integer": True}, "8-bit.*integer"),
        ({"eps": 0.1, "integer": True}, "no integer"),
        ({"eps": 0.1, "integer": ["age"]}, "no table"),
        ({"eps": 0.1, "bounds": (0, [1, 0.5])}, "outside its bounds"),
        ({"eps": 0.1, "bounds": ([0, 2], 1)}, "the other way"),
        ({"eps": 0.1, "targets": 1, "reject": 1}, "both a target and a rejection"),
        ({"eps": 0.1, "targets": "cat"}, "names the class 'cat'"),
        ({"eps": 0.1, "targets": [1, 2]}, "40 inputs but 2 targets"),
    ],
)
def test_what_cannot_be_asked_is_refused_by_name(ask, message):
    model, x, y = confident(IMAGE)
    rows = []
    model.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(model, (x, y), **ask)
    assert max(rows, default=0) <= 8  # at most the inspection


def test_features_of_any_unit_reach_their_radius():
    model, x, y = linear_case()
    unit = torch.logspace(-3, 4, 20)
    ask = {"effort": "quick", "bounds": (0, unit)}
    result = jostle.evaluate(lambda z: model(z / unit), (x * unit, y), eps=0.05 * unit, **ask)
    assert result.survivors.equal(exact_margins(model, x, y, 0.05) > 0)
    assert not result.warnings


@pytest.mark.parametrize(
    "threat",
    [
        {"eps": 0.1, "mask": [False]},
        {"eps": 0.5, "integer": True},
        {"eps": 0.5 / 255, "eight_bit": True},
        {"eps": {0: 0.1}, "mask": {0: False}},
    ],
)
def test_a_threat_that_allows_no_change_is_unreliable(threat):
    model, x, _ = linear_case(shape=(5,), count=10)
    data = x.round(), model(x.round()).argmax(1)
    result = jostle.evaluate(model, data, effort="quick", **threat)
    assert "nothing-can-change" in codes(result)
    assert not result.reliable
    assert not codes(jostle.evaluate(model, data, eps=0))


@pytest.mark.parametrize(
    ("shape", "threat", "message"),
    [
        ((9, 8, 8, 3), {"eps": 2, "norm": "L0"}, "channels last"),
        ((9, 8, 8, 1), {"eps": None, "patch": 1}, "channels last"),
        ((3, 3, 8, 8), {"eps": 0.1, "bounds": ([0, 0, 0], [1, 2, 3])}, "fits both"),
        ((9, 4), {"eps": 0.1, "bounds": {0: 5}}, r"a pair such as \(0, 5\)"),
    ],
)
def test_a_threat_that_could_be_misread_is_refused(shape, threat, message):
    with pytest.raises(jostle.InputError, match=message):
        Threat.build(shape, **threat)


def test_none_leaves_an_end_of_the_bounds_open():
    assert Threat.build((9, 4), 0.1, bounds=(0, None)).bounds == (0, torch.inf)


def test_a_value_outside_its_bounds_is_named_by_its_column():
    threat = Threat.build((2, 2), 0.1, bounds={"age": (18, 90)}, feature_names=["debt", "age"])
    with pytest.raises(jostle.InputError, match="The column 'age' has the value 17"):
        threat.check_inputs(torch.tensor([[0.0, 20.0], [0.0, 17.0]]))
