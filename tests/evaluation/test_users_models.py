"""Models and calls as users really have them."""

import copy
import io
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import jostle
from tests.checks import assert_backed, codes, distances
from tests.linear import exact_margins, linear_case

MODEL, X, Y = linear_case()
EXACT = exact_margins(MODEL, X, Y, 0.05) > 0


def quick(model=MODEL, data=(X, Y), **options):
    return jostle.evaluate(model, data, eps=0.05, effort="quick", **options)


@pytest.fixture(scope="module")
def usual():
    return quick()


@pytest.mark.parametrize("as_function", [False, True])
def test_the_model_and_the_random_state_are_left_as_found(as_function):
    model = nn.Sequential(
        nn.BatchNorm1d(20), nn.BatchNorm1d(20), nn.Dropout(), copy.deepcopy(MODEL)
    )
    model[1].eval()
    model[0].weight.grad = torch.ones(20)
    model[0].bias.requires_grad_(False)
    before, x = copy.deepcopy(model), X.clone()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    result = quick((lambda x: model(x)) if as_function else model, (x, Y))
    assert torch.get_rng_state().equal(states[0])
    assert random.getstate() == states[1]
    assert (np.random.get_state()[1] == states[2]).all()
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [p.requires_grad for p in model.parameters()] == [True, False, True, True, True, True]
    assert [p.grad is None for p in model.parameters()] == [False] + [True] * 5
    assert model[0].weight.grad.eq(1).all()
    assert x.equal(X)
    assert codes(result) == {"training-mode"}
    assert result.survivors.equal(EXACT)


def test_modes_are_restored_after_an_error():
    model = copy.deepcopy(MODEL).train()
    with pytest.raises(jostle.InputError):
        quick(model, (X, Y + 9))
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(usual, mode):
    with mode():
        data = X.clone(), Y.clone()
        inside, attacked = quick(data=data), jostle.Attack()(MODEL, *data, eps=0.05)
    assert inside.adversarial.equal(usual.adversarial)
    assert attacked.equal(jostle.Attack()(MODEL, X, Y, eps=0.05))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: (MODEL(x), x.view(-1, 4, 5), None),
        lambda x: {"features": x, "logits": MODEL(x)},
        lambda x: SimpleNamespace(logits=MODEL(x)),
        lambda x: MODEL(x)[:, :, None, None],
        lambda x: MODEL(x).squeeze(),
        lambda x: MODEL(x.mul_(2).div_(2)),
        lambda x: torch.cat([MODEL(x), torch.full_like(x, -torch.inf)], 1),
    ],
    ids=["tuple", "dict", "attribute", "1x1 maps", "squeezed", "in place", "masked classes"],
)
def test_outputs_are_unwrapped(wrap):
    result = quick(wrap, batch_size=79)
    assert result.survivors.equal(EXACT)
    assert not codes(result)


@pytest.mark.parametrize(
    "head",
    [lambda z: z, lambda z: z[:, None], torch.sigmoid, lambda z: z[:, None].sigmoid().squeeze(1)],
)
def test_a_binary_head_with_one_output(head):
    model, x, y = linear_case(classes=2)
    result = quick(lambda x: head(model(x)[:, 1] - model(x)[:, 0]), (x, y))
    assert result.survivors.equal(exact_margins(model, x, y, 0.05) > 0)


def test_an_rnn_runs_without_cudnn_which_is_then_turned_back_on():
    rnn, seen = nn.GRU(1, 5, batch_first=True).eval(), []

    def model(x):
        seen.append(torch.backends.cudnn.enabled)
        return rnn(x[..., None])[0][:, -1]

    quick(model, (X[:4], Y[:4]))
    assert not any(seen[2:])  # the first two calls take no gradient
    assert torch.backends.cudnn.enabled


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        lambda model: torch.jit.trace(model, X),
        lambda model: torch.compile(model, backend="eager"),
        lambda model: torch.export.export(
            model, (X,), dynamic_shapes=({0: torch.export.Dim.AUTO},)
        ).module(),
    ],
    ids=["traced", "compiled", "exported"],
)
def test_converted_models(convert):
    result = quick(convert(copy.deepcopy(MODEL)))
    assert result.survivors.equal(EXACT)
    assert not codes(result)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("cast_inputs", [False, True])
@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.05), ("L2", 0.25)])
def test_other_precisions_never_exceed_eps(dtype, cast_inputs, norm, eps):
    model, x = copy.deepcopy(MODEL).to(dtype), X.to(dtype) if cast_inputs else X
    result = jostle.evaluate(model, (x, Y), eps=eps, norm=norm, effort="quick")
    assert_backed(result, lambda x: model(x.to(dtype)), x, Y, eps, norm)
    assert (result.survivors != (exact_margins(MODEL, X, Y, eps, norm) > 0)).sum() <= 2


def test_mean_and_std_keep_eps_in_raw_units():
    mean, std = torch.linspace(0.3, 0.6, 20), torch.linspace(0.2, 0.3, 20)
    assert quick(lambda z: MODEL(z * std + mean), mean=mean, std=std).survivors.equal(EXACT)


@pytest.mark.parametrize(
    "data",
    [(X.numpy(), Y.tolist()), TensorDataset(X, Y), DataLoader(TensorDataset(X, Y), batch_size=7)],
    ids=["arrays", "Dataset", "DataLoader"],
)
def test_kinds_of_data_give_the_same_examples(usual, data):
    assert quick(data=data).adversarial.equal(usual.adversarial)


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 32 / 255), ("L2", 0.6), ("L1", 2.0)])
def test_eight_bit_examples_survive_saving_as_png(digits, norm, eps):
    model, x, y = digits
    asked = {"eps": eps, "norm": norm, "effort": "quick"}
    result = jostle.evaluate(model, (x, y), eight_bit=True, radii=[eps / 2], **asked)
    file = io.BytesIO()
    Image.fromarray((result.adversarial * 255).round().byte().view(-1, 8).numpy()).save(file, "PNG")
    levels = torch.tensor(np.array(Image.open(file))).view_as(x)
    assert (levels / 255).equal(result.adversarial)
    assert (distances((x * 255).round(), levels, norm) <= eps * 255).all()
    assert (model(levels / 255).argmax(1) == y).equal(result.survivors)
    unrounded = jostle.evaluate(model, (x, y), **asked)
    assert result.robust_accuracy <= unrounded.robust_accuracy + 0.015


@pytest.mark.parametrize("fits", [20, 3])
def test_running_out_of_memory_shrinks_the_batch(fits):
    def model(x):
        if len(x) > fits:
            raise torch.OutOfMemoryError
        return MODEL(x)

    result = quick(model)
    assert result.survivors.equal(EXACT)
    assert result.settings["batch_size"] <= fits


def test_accuracy_near_chance_is_logged_before_the_attack(caplog):
    logged_by_each_pass = []

    def model(x):
        logged_by_each_pass.append(bool(caplog.records))
        return MODEL(x)

    result = quick(model, (X, Y.roll(1)))
    assert codes(result) == {"near-chance"}
    assert "labels may be numbered differently" in caplog.text
    assert logged_by_each_pass.index(True) < 20


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("data_device", ["cpu", "cuda"])
def test_a_model_on_a_gpu(data_device):
    state = torch.cuda.get_rng_state()
    data = X.to(data_device), Y.to(data_device)
    result = jostle.evaluate(copy.deepcopy(MODEL).cuda(), data, eps=0.05, radii=[0.02], audit=2)
    assert result.survivors.equal(EXACT)
    assert result.adversarial.device.type == data_device
    assert torch.cuda.get_rng_state().equal(state)


def test_a_model_that_smoothing_cannot_follow_is_named(digits):
    model, x, y = digits

    def threaded(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(model, x).result()

    assert "no-smoothing" in codes(jostle.evaluate(threaded, (x, y), eps=0.05, effort="quick"))


def test_a_checkpoint_for_large_batches_alone_changes_nothing(digits):
    model, x, y = digits

    def thrifty(x):
        return checkpoint(model, x, use_reentrant=False) if len(x) > 8 else model(x)

    plain, result = (
        jostle.evaluate(one, (x, y), eps=0.1, effort="quick") for one in (model, thrifty)
    )
    assert result.verdicts == plain.verdicts
