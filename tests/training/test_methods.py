"""TRADES, fast training, averaged weights and catastrophic overfitting."""

import copy
import json
import math
import warnings

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim.optimizer import register_optimizer_step_post_hook

from jostle.attacks import pgd
from jostle.training import Adversary, fast_fgsm, session, train
from jostle.training.methods import trades_loss
from tests.linear import exact_margins, linear_case


def divergence(model, x, attacked):
    """Σ p·log(p/q), with p at the clean input and q at the perturbed one."""
    p, q = model(x).softmax(1), model(attacked).softmax(1)
    return (p * (p / q).log()).sum(1)


def test_trades_loss_on_numbers_worked_by_hand():
    clean, attacked = torch.tensor([[0.75, 0.25]]).log(), torch.tensor([[0.5, 0.5]]).log()
    expected = -math.log(0.25) + 6 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert float(trades_loss(clean, attacked, torch.tensor([1]), 6)) == pytest.approx(expected)
    confident = torch.tensor([[500.0, 0.0]], requires_grad=True)
    trades_loss(confident, attacked, torch.tensor([0]), 6).backward()
    assert confident.grad.isfinite().all()


@pytest.mark.parametrize("beta", [None, 6.0])
def test_the_loss_and_its_gradient_are_the_papers(beta):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4)).double()
    x, y = torch.rand(16, 6).double(), torch.arange(16) % 4
    adversary = Adversary(pgd(steps=3), eps=0.3, trades=beta)
    attacked = copy.copy(adversary)(model, x, y)
    if beta is None:
        expected = cross_entropy(model(attacked), y)
    else:
        expected = cross_entropy(model(x), y) + beta * divergence(model, x, attacked).mean()
    loss, weights = adversary.loss(model, x, y), list(model.parameters())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, weights) for one in (loss, expected)))


def test_trades_climbs_the_divergence_whatever_the_labels():
    """With two classes and a linear model, the maxima are the two corners along the normal."""
    model, x, y = linear_case(classes=2)
    attacked, relabelled = (
        Adversary(pgd(steps=6), eps=0.05, trades=6)(model, x, labels) for labels in (y, 1 - y)
    )
    assert attacked.equal(relabelled)
    weight = list(model.modules())[-1].weight
    move = 0.05 * (weight[0] - weight[1]).sign().view(x.shape[1:])
    gaps = [(attacked - (x + side * move).clamp(0, 1)).flatten(1).abs().amax(1) for side in (1, -1)]
    assert (torch.minimum(*gaps) < 1e-6).all()
    assert all((gap < 1e-6).any() for gap in gaps)


def test_fast_training_steps_once_from_a_uniform_start():
    """The move is min(u + 1.25, 1) for u uniform in [−1, 1]: 5/8 of it ends on the boundary."""
    model, x = nn.Linear(2000, 2), torch.full((4, 2000), 0.5)
    moved = (Adversary(fast_fgsm(), eps=0.1)(model, x, torch.zeros(4).long()) - x) / 0.1
    uphill = moved * (model.weight[1] - model.weight[0]).detach().sign()
    assert float(uphill.min()) == pytest.approx(0.25, abs=0.01)
    assert float((uphill > 0.9999).float().mean()) == pytest.approx(5 / 8, abs=0.02)


def test_the_average_follows_its_recurrence_and_is_what_is_kept(pixels, tmp_path):
    model, steps = nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10)), []
    data = pixels[0][:200] / 255, pixels[1][:200]
    with register_optimizer_step_post_hook(
        lambda *_: steps.append(copy.deepcopy(model.state_dict()))
    ):
        settings = {"attack": fast_fgsm(), "epochs": 1, "batch_size": 16, "ema": 0.4}
        train(model, data, eps=0.1, out=tmp_path, **settings)
    for name in ("1.weight", "2.running_mean"):
        expected = steps[0][name]
        for count, step in enumerate(steps[1:], 1):
            decay = min(0.4, (1 + count) / (10 + count))
            expected = decay * expected + (1 - decay) * step[name]
        assert not expected.allclose(steps[-1][name])
        torch.testing.assert_close(model.state_dict()[name], expected)
        torch.testing.assert_close(load_file(tmp_path / "last.safetensors")[name], expected)


def test_the_average_spares_indices_and_masks(pixels, tmp_path):
    model = nn.Linear(64, 10)
    buffers = {"index": torch.arange(1000), "mask": torch.tensor([0, -torch.inf])}
    for name, buffer in buffers.items():
        model.register_buffer(name, buffer.clone())
    data = pixels[0][:60].flatten(1) / 255, pixels[1][:60]
    train(model, data, eps=0.1, out=tmp_path, attack=fast_fgsm(), epochs=1, batch_size=16, ema=0.9)
    torch.testing.assert_close(dict(model.named_buffers()), buffers, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("robust", "own", "named"),
    [
        ([0.3, 0.45, 0.01, 0.0], [0.4, 0.55, 0.9, 0.95], "catastrophic-overfitting): Epoch 3"),
        ([0.0, 0.02], [0.8, 0.9], "weak-training-attack): Epoch 2"),
        ([0.05, 0.3, 0.45, 0.38], [0.3, 0.5, 0.55, 0.6], None),  # robust overfitting is mild
        ([0.4, 0.05], [0.5, 0.1], None),  # all accuracy fell, as with too high a learning rate
    ],
)
def test_train_names_a_collapse_once(pixels, tmp_path, monkeypatch, robust, own, named):
    scores = zip([1.0] * len(own), robust, own, strict=True)
    monkeypatch.setattr(session, "accuracies", lambda *_: next(scores))
    torch.manual_seed(0)
    model, data = nn.Linear(64, 10), (pixels[0][:216].flatten(1) / 255, pixels[1][:216])
    settings = {"attack": fast_fgsm(), "epochs": len(own), "batch_size": 16, "held_out": 200}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # of other tests' garbage
        history = train(model, data, eps=0.1, out=tmp_path, **settings)
    stored = json.loads((tmp_path / "history.json").read_text())["warnings"]
    assert len(caught) == len(history.warnings) == len(stored) == (named is not None)
    assert named is None or named in str(caught[0].message)


def test_validate_names_a_model_that_only_withstands_one_step():
    class Valley(nn.Module):
        """Wrong only halfway to the edge of the ball, where a full step never lands."""

        def forward(self, x):
            margin = 1 - 2 * torch.exp(-(((x - 0.55) / 0.03) ** 2))
            return torch.cat([margin, 0 * margin], 1)

    linear, x, y = linear_case(classes=2)
    exact = float((exact_margins(linear, x, y, 0.01) > 0).double().mean())
    assert Adversary(fast_fgsm(), eps=0.01).validate(linear, x, y) == exact

    x, y = torch.full((40, 1), 0.5), torch.zeros(40).long()
    adversary, resumed = (Adversary(fast_fgsm(step=2.0), eps=0.1) for _ in range(2))
    assert adversary.validate(Valley(), x - 0.1, y) == 1
    resumed.load_state_dict(adversary.state_dict())
    with pytest.warns(UserWarning, match="catastrophic overfitting: .* from 100.0% to 0.0%"):
        resumed.validate(Valley(), x, y)
