"""The smallest perturbations, against closed forms and an exact solver."""

import pytest
import torch

import jostle
from tests.exact import TOP, relu_case, smallest
from tests.linear import linear_case

NO_BOX = (-torch.inf, torch.inf)


def distances_to_planes(model, x, y, norm):
    weight, logits = model[1].weight.detach(), model(x).detach()
    dual = {"Linf": 1, "L2": 2, "L1": torch.inf}[norm]
    slopes = (weight[y][:, None] - weight).norm(p=dual, dim=2)
    planes = (logits.gather(1, y[:, None]) - logits) / slopes
    return planes.nan_to_num(torch.inf).amin(1).clamp_min(0).double()


def assert_near(found, exact):
    assert found[exact == 0].eq(0).all()
    ratios = (found / exact)[exact > 0]
    assert ratios.min() > 1 - 1e-4
    assert ratios.median() < 1.02
    assert ratios.max() < 1.1


@pytest.mark.parametrize("norm", ["Linf", "L2", "L1"])
def test_the_distance_is_that_to_the_nearest_plane(norm):
    model, x, y = linear_case(count=30)
    result = jostle.evaluate(model, (x, y), norm=norm, smallest=True, bounds=NO_BOX, effort="quick")
    exact = distances_to_planes(model, x, y, norm)
    assert_near(result.distances, exact)
    assert result.median_distance == pytest.approx(float(exact.median()), rel=0.02)
    assert result.curve[0].robust_accuracy == result.clean_accuracy
    assert len(result.curve) == 1 + result.verdicts.count("broken")
    for point in result.curve:
        assert result.accuracy_at(point.eps) == point.robust_accuracy
        assert point.robust_accuracy == int((result.distances > point.eps).sum()) / 30
    assert "median" in repr(result)


@pytest.mark.usefixtures("short_square")
@pytest.mark.parametrize(("norm", "whole"), [("Linf", 0), ("L1", 0), ("Linf", 3), ("L0", 3)])
def test_a_relu_network_agrees_with_the_exact_solver(norm, whole):
    model, x, y = relu_case(count=10, seed=3)
    exact = [smallest(model, one, int(label), norm, whole) for one, label in zip(x, y, strict=True)]
    ask = {"norm": norm, "bounds": (0, TOP), "integer": list(range(whole)) or None}
    result = jostle.evaluate(model, (x, y), smallest=True, **ask)
    assert_near(result.distances, torch.tensor(exact, dtype=torch.float64))
    assert (model(result.adversarial).argmax(1) != y).all()
    assert not result.adversarial[:, :whole].frac().any()


@pytest.mark.usefixtures("short_square")
def test_a_model_without_gradients_gets_its_distances_too():
    model, x, y = linear_case(count=4, classes=2, shape=(4,))

    def opaque(z):
        return torch.from_numpy(model(z).detach().numpy())

    result = jostle.evaluate(opaque, (x, y), smallest=True, bounds=NO_BOX)
    assert_near(result.distances, distances_to_planes(model, x, y, "Linf"))


def test_a_folder_goes_on_to_the_smallest_and_is_then_not_searched_again(tmp_path):
    model, x, y = linear_case(count=30)
    ask = {"eps": 0.06, "bounds": NO_BOX, "effort": "quick", "out": tmp_path}
    plain = jostle.evaluate(model, (x, y), **ask)
    result = jostle.evaluate(model, (x, y), smallest=True, **ask)
    exact = distances_to_planes(model, x, y, "Linf")
    assert result.verdicts == plain.verdicts
    assert_near(result.distances[exact < 0.06], exact[exact < 0.06])
    segments = set((tmp_path / "segments").iterdir())
    assert jostle.evaluate(model, (x, y), **ask).distances.equal(result.distances)
    assert set((tmp_path / "segments").iterdir()) == segments
    assert not jostle.verify(tmp_path, model, (x, y)).failed
    with pytest.raises(jostle.InputError, match="searched radii from 0 to"):
        result.accuracy_at(0.1)


def test_a_sample_that_cannot_fall_has_no_distance():
    model, x, y = linear_case(count=12)
    mask = torch.ones_like(x)
    mask[:4] = 0
    result = jostle.evaluate(model, (x, y), smallest=True, mask=mask, effort="quick")
    assert result.distances.isinf().tolist() == [True] * 4 + [False] * 8
    assert result.verdicts[:4] == ("survived",) * 4
