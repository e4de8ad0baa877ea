import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.overrides import TorchFunctionMode

from jostle import Attack, InputError
from jostle.attacks import APGD, FAB, Square, pgd, rgd
from jostle.parts.logits import lead
from jostle.training import Adversary
from tests.linear import exact_margins, linear_case

EPS = 0.05


@pytest.fixture
def case():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 4)),
    )
    return model, torch.rand(16, 1, 8, 8), torch.arange(16) % 4


def test_it_reaches_the_exact_worst_case_of_a_linear_model():
    model, x, y = linear_case(classes=2)
    attacked = Adversary(pgd(step=1.0, steps=2), eps=EPS)(model.train(), x, y)
    margins = lead(model(attacked), y).detach().double()
    torch.testing.assert_close(margins, exact_margins(model, x, y, EPS), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "attack",
    [pgd(steps=2), Attack(steps=2, rivals=2), APGD(steps=3), FAB(steps=2), Square(queries=4)],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_any_attack_leaves_the_training_state_as_found(case, attack, mixed):
    model, x, y = case
    model[5].eval()  # a frozen batch norm
    cross_entropy(model(x), y).backward()
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    gradients = [p.grad.clone() for p in model.parameters()]
    with torch.autocast("cpu", enabled=mixed):
        attacked = Adversary(attack, eps=EPS)(model, x, y)
        assert torch.is_autocast_enabled("cpu") == mixed
    assert (attacked.dtype, attacked.requires_grad) == (torch.float32, False)
    assert (attacked.double() - x.double()).abs().max() <= EPS
    assert [part.training for part in model] == [True] * 5 + [False, True, True]
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    torch.testing.assert_close([p.grad for p in model.parameters()], gradients, atol=0, rtol=0)
    assert torch.get_rng_state().equal(random)


def test_the_attack_sees_the_model_in_evaluation_mode(case):
    model, x, y = case
    judged, expected = copy.deepcopy(model).eval(), x.clone().requires_grad_()
    cross_entropy(judged(expected), y, reduction="sum").backward()
    expected = (x + (3 * expected.grad).clamp(-EPS, EPS)).clamp(0, 1)
    torch.testing.assert_close(Adversary(rgd(step=3.0, steps=1), eps=EPS)(model, x, y), expected)


def test_under_autocast_the_update_is_that_of_a_plain_pass(case):
    model, x, y = case
    model[3].p = 0
    twin, seen = copy.deepcopy(model), set()
    model[0].register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        attacked = Adversary(pgd(steps=2), eps=EPS)(model, x, y)
        loss = cross_entropy(model(attacked), y)
    loss.backward()
    with torch.autocast("cpu", torch.bfloat16):
        loss = cross_entropy(twin(attacked), y)
    loss.backward()
    assert seen == {torch.bfloat16}
    for ours, plain in zip(model.parameters(), twin.parameters(), strict=True):
        assert ours.grad.equal(plain.grad)


def test_each_call_starts_afresh_and_a_restored_adversary_goes_on(case):
    first, second = (Adversary(pgd(step=0.01, steps=1), eps=EPS) for _ in range(2))
    earlier = first(*case) - case[1]
    second.load_state_dict(first.state_dict())
    later = first(*case)
    assert second(*case).equal(later)
    assert torch.corrcoef(torch.stack([earlier, later - case[1]]).flatten(1))[0, 1].abs() < 0.15


def test_the_radius_can_be_warmed_up(case):
    adversary = Adversary(pgd(step=2.0, steps=1), eps=EPS)
    adversary.eps = 0.01
    assert (adversary(*case) - case[1]).abs().max() == pytest.approx(0.01, rel=1e-4)


class Reads(TorchFunctionMode):
    """Counts the calls that bring a tensor's values to Python, and so would wait for a GPU."""

    NAMES = ("equal", "allclose", "item", "tolist", "numpy", "__bool__", "__int__", "__float__")
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in self.NAMES
        return function(*args, **(kwargs or {}))


def test_all_buffers_together_cost_a_step_one_wait():
    def waits(norms):
        model = nn.Sequential(nn.Linear(4, 4), *(nn.BatchNorm1d(4) for _ in range(norms)))
        adversary, x, y = Adversary(pgd(steps=1), eps=EPS), torch.rand(8, 4), torch.arange(8) % 4
        adversary.loss(model, x, y)  # the first call also inspects the model
        with Reads() as reads:
            adversary.loss(model, x, y)
        return reads.count

    assert waits(norms=20) == waits(norms=0) + 1


def test_bad_input_is_named(case):
    model, x, y = case
    with pytest.raises(InputError, match="must be a jostle attack"):
        Adversary(pgd, eps=EPS)
    with pytest.raises(InputError, match="look normalised"):
        Adversary(pgd(), eps=EPS)(model, (x - 0.5) / 0.25, y)
    with pytest.raises(InputError, match=r"nn\.Module"):
        Adversary(pgd(), eps=EPS)(lambda x: model(x), x, y)
    assert model.training
