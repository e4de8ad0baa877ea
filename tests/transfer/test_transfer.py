import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from torchvision.transforms.functional import normalize, resize

from jostle import Attack, InputError
from jostle.attacks import FAB, pgd
from jostle.transfer import Adapted, measure
from tests.linear import linear_case

EPS = 0.08
EXACT = pgd(step=2.0, steps=2)


def worst_case(x, y, *models):
    """The corner that most raises the mean loss of two-class affine models."""
    x = x.clone().requires_grad_()
    sum((model(x) @ torch.tensor([-1.0, 1.0])).sum() for model in models).backward()
    away = (1 - 2 * y).view(-1, *[1] * (x.ndim - 1))
    return (x + EPS * away * x.grad.sign()).clamp(0, 1).detach()


@pytest.fixture
def case():
    first, x, y = linear_case(classes=2, count=200)
    others = [linear_case(classes=2, seed=seed)[0] for seed in (1, 2)]
    for other in others:
        for own, shared in zip(other.parameters(), first.parameters(), strict=True):
            own.data += shared.data
    return dict(zip("abc", [first, *others], strict=True)), x, y


def test_the_matrix_is_that_of_the_closed_form(case):
    models, x, y = case
    matrix = measure(
        models, (x, y), eps=EPS, sources=["a", ("a", "b")], attack=EXACT, batch_size=64
    )
    for source, members in (("a", "a"), ("a + b", "ab")):
        examples = worst_case(x, y, *(models[name] for name in members))
        for target, model in models.items():
            fooled, right = model(examples).argmax(1) != y, model(x).argmax(1) == y
            assert matrix.fooled[source, target].equal(fooled)
            for rate, hits in (
                (matrix.success(source, target), fooled),
                (matrix.success_on_correct(source, target), fooled[right]),
            ):
                truth = binomtest(int(hits.sum()), len(hits))
                assert 0 < rate.value == truth.statistic < 1
                assert rate.interval == pytest.approx(tuple(truth.proportion_ci(method="wilson")))
    assert [pair["white_box"] for pair in matrix.to_dict()["pairs"]] == [1, 0, 0, 1, 1, 0]


def test_models_of_other_sizes_share_one_perturbation():
    small, x, y = linear_case(classes=2, shape=(1, 6, 6))
    large = linear_case(classes=2, shape=(1, 9, 9))[0]
    large[1].bias.data.zero_()
    plain = {"small": small, "large": lambda x: large(normalize(resize(x, [9, 9]), [0.5], [0.2]))}
    adapted = {"small": small, "large": Adapted(large, size=9, mean=0.5, std=0.2)}
    matrix = measure(adapted, (x, y), eps=EPS, attack=Attack(steps=10))
    for (source, target), fooled in matrix.fooled.items():
        assert fooled.equal(plain[target](worst_case(x, y, plain[source])).argmax(1) != y)
    with pytest.raises(InputError, match=r"(?s)large: .*Adapted"):
        measure({"small": small, "large": large}, (x, y), eps=EPS)


@pytest.mark.parametrize("attack", [None, Attack(steps=10)])
def test_the_attack_goes_on_after_its_first_success(case, attack):
    models, x, y = case
    seen = []
    models["c"].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    measure(models, (x, y), eps=EPS, sources=["a"], attack=attack, batch_size=len(x))
    torch.testing.assert_close(seen[-1], worst_case(x, y, models["a"]))


def test_random_starts_follow_the_seed_and_not_the_batch(case):
    def examples(**settings):
        seen = []
        with models["c"].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            measure(models, (x, y), eps=EPS, sources=["a"], attack=pgd(steps=1), **settings)
        return torch.cat(seen[2::2])  # after the trial pass, clean and attacked batches alternate

    models, x, y = case
    assert examples(batch_size=64).equal(examples())
    assert not examples(seed=1).equal(examples())


def test_a_target_that_is_never_right_has_no_second_rate(case):
    models, x, y = case
    models = {"a": models["a"].train(), "zero": lambda x: torch.tensor([1.0, 0]).expand(len(x), 2)}
    matrix = measure(models, (x[y == 1], y[y == 1]), eps=EPS, sources=["a"])
    rate = matrix.success_on_correct("a", "zero")
    assert (rate.count, rate.value, rate.interval) == (0, None, None)
    assert matrix.success("a", "zero").value == 1
    assert models["a"].training


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"attack": FAB()}, "stops at its first success"),
        ({"attack": Attack(stop_early=True)}, "stops at its first success"),
        ({"sources": ["d"]}, "from a, b, c"),
        ({"sources": [nn.Linear(20, 2)]}, "tuple of names"),
        ({"sources": []}, "at least one name"),
        ({"models": [nn.Linear(20, 2)]}, "must be a dict"),
        ({"models": {"a": nn.Linear(20, 2), "b": nn.Linear(20, 3)}}, "a has 2, b has 3"),
        ({"bounds": (0, 0.5)}, "outside the bounds"),
    ],
)
def test_bad_input_is_named(case, changes, complaint):
    models, x, y = case
    with pytest.raises(InputError, match=complaint):
        measure(**{"models": models, "data": (x, y), "eps": EPS} | changes)


def test_a_target_whose_outputs_are_nan_is_refused():
    model, x, y = linear_case()
    models = {"source": model, "target": lambda x: model(x) * torch.nan}
    with pytest.raises(InputError, match="NaN for clean input 0"):
        measure(models, (x, y), eps=0.05, sources=["source"])
