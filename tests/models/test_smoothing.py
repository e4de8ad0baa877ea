import gc
import weakref
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils.checkpoint import checkpoint

from jostle.models.classifier import Classifier
from jostle.models.gradients import Backprop, Smoothed, Softness
from jostle.models.gradients.compiled import Compiled, new_compilation
from jostle.models.smoothing import measure_shifts, traced

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

SHIFT = 0.5
WIDTH = torch.tensor([0.2, 0.5, 1.0])
Z = torch.linspace(-2.9, 3.1, 24).view(8, 3).T.contiguous()


def shifts_of(forward, x=Z):
    return measure_shifts(forward, [(x, x + SHIFT)], SHIFT)


def gradient(forward, x=Z, width=WIDTH, through_detach=True, shifts=None):
    """Of the sum of the logits, which must be the model's own."""
    shifts = shifts or shifts_of(forward, x)
    widths = shifts.widths(width, False, through_detach)
    output, leaf, _ = traced(forward, x, widths, through_detach)
    assert torch.equal(output, forward(x.clone().requires_grad_().clone()))
    return torch.autograd.grad(output, leaf, torch.ones_like(output))[0]


def true_gradient(forward, x=Z):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(forward(x.clone()).sum(), x)[0]


def secants(f, z=Z, width=WIDTH):
    z, w = z.double(), SHIFT * width[:, None].double()
    return sum((f(z + k * w) - f(z - k * w)).double() / (4 * k * w) for k in (1.5, 4)).float()


def close(actual, expected):
    assert_close(actual, expected, atol=2e-5, rtol=1e-4)


def relu_by_assignment(z):
    z[z < 0] = 0
    return z


RELUS = {
    "relu": torch.relu,
    "relu_": torch.relu_,
    "clamp_min": lambda z: z.clamp_min(0),
    "clamp_": lambda z: z.clamp_(min=0),
    "maximum": lambda z: torch.maximum(z, torch.zeros_like(z)),
    "max": lambda z: torch.max(z, torch.tensor(0.0)),
    "where": lambda z: torch.where(z > 0, z, 0.0),
    "mask": lambda z: z * (z > 0),
    "mask in place": lambda z: z.mul_((2 * z > 0).float()),
    "masked_fill_": lambda z: z.masked_fill_(z <= 0, 0),
    "assignment": relu_by_assignment,
    "threshold": lambda z: F.threshold(z, 0, 0, inplace=True),
    "abs": lambda z: (z + z.abs()) / 2,
    "view": lambda z: z.view(len(z), 2, 4).transpose(1, 2).relu().transpose(1, 2).flatten(1),
}
CONTINUOUS = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "quick gelu": lambda z: z * (1.702 * z).sigmoid(),
    "squash by hand": lambda z: 2 / (1 + (-4 * z).exp()) - 1,
    "hardswish": lambda z: F.hardswish(z.clone(), inplace=True),
    "relu6": F.relu6,
    "leaky": F.leaky_relu,
    "prelu": lambda z: F.prelu(z, z.new_full((1,), 0.2)),
    "logsigmoid": F.logsigmoid,
    "sine": lambda z: z.relu() + 0.1 * (5 * z).sin(),
}
STRETCHED = {
    "silu": F.silu,
    "silu in place": lambda z: F.silu(z @ torch.eye(8).to(z), inplace=True),
    "gelu": F.gelu,
    "gelu by tanh": nn.GELU("tanh"),
}
STEPS = {
    "sign": torch.sign,
    "sign of sign": lambda z: (z.sign() + 0.1).sign(),
    "comparison": lambda z: (z >= 0.5).float(),
    "band": lambda z: ((z > -1) & (z < 1)).long() * 2.0,
}
ROUNDINGS = {
    "round": lambda z: (4 * z).round() / 4,
    "floor_": lambda z: (4 * z).floor_() / 4,
    "bytes": lambda z: (20 * z + 128).byte() / 20,
    "floor division": lambda z: (8 * z).long() // 2 / 4,
    "fake quantisation": lambda z: torch.fake_quantize_per_tensor_affine(z, 0.25, 0, -128, 127),
    "straight through": lambda z: z + (z.round() - z).detach(),
}


def each(cases):
    return pytest.mark.parametrize("f", cases.values(), ids=cases)


@pytest.fixture
def net():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Linear(8, 16), nn.ReLU(inplace=True), nn.Linear(16, 16), nn.ReLU()
        return nn.Sequential(*layers, nn.Linear(16, 4)).eval()


@each(RELUS)
def test_every_spelling_of_relu_gets_the_same_slope(f):
    close(gradient(f), secants(torch.relu))


def test_a_relu_gets_nearly_the_slope_of_a_sigmoid():
    assert_close(gradient(torch.relu), (Z / (SHIFT * WIDTH[:, None])).sigmoid(), atol=0.04, rtol=0)


@each(CONTINUOUS | STEPS)
def test_a_pointwise_function_gets_its_secants(f):
    close(gradient(f), secants(f))
    assert shifts_of(f).has_steps == (f in STEPS.values())


@each(STRETCHED)
def test_a_smooth_relu_is_stretched_to_nearly_the_slope_of_its_secants(f):
    wide = 8 * WIDTH
    assert_close(gradient(f), secants(f), atol=0.13, rtol=0)
    assert_close(gradient(f, width=wide), secants(f, width=wide), atol=0.2, rtol=0)
    assert (true_gradient(f) - secants(f, width=wide)).abs().max() > 0.3


def test_a_silu_that_is_written_out_gets_the_same_slope():
    close(gradient(lambda z: z * z.sigmoid()), gradient(F.silu))
    close(gradient(lambda z: z.sigmoid().mul_(z)), gradient(F.silu))


@each(CONTINUOUS | STRETCHED)
def test_width_zero_gives_the_true_slope(f):
    z = Z.index_fill(1, torch.tensor(4), 0)
    close(gradient(f, z, torch.tensor([0.0, 1.0, 0.0]))[::2], true_gradient(f, z)[::2])
    close(gradient(f, z, torch.zeros(3)), true_gradient(f, z))


def test_a_step_keeps_a_least_width():
    z = Z / 20
    close(gradient(torch.sign, z, torch.zeros(3)), secants(torch.sign, z, torch.full((3,), 0.1)))


@each(ROUNDINGS)
def test_rounding_counts_as_the_identity(f):
    close(gradient(f), torch.ones_like(Z))
    assert shifts_of(f).has_steps


def test_roots_and_logarithms_keep_their_slope_where_it_is_finite():
    close(
        gradient(lambda z: z.tanh() + (z + 3).log() + (0 * z).sqrt()),
        secants(torch.tanh) + 1 / (Z + 3),
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(mode):
    with mode():
        shifts = shifts_of(torch.tanh)
        output, leaf, _ = traced(torch.tanh, Z.clone(), shifts.widths(WIDTH.clone(), True), False)
    close(torch.autograd.grad(output.sum(), leaf)[0], secants(torch.tanh))


def test_a_straight_through_estimator_counts_once():
    def f(z):
        soft = z.clamp(-1, 1)
        return soft + (z.sign() - soft).detach()

    close(gradient(f), secants(torch.sign))
    close(gradient(f, through_detach=False), secants(F.hardtanh))


@pytest.mark.parametrize("cut", ["detach", "data", "no_grad", "inference_mode"])
def test_a_side_branch_is_followed_on_request(net, cut):
    def side(z):
        if cut in ("detach", "data"):
            return net(-z).detach() if cut == "detach" else net(-z.data)
        with getattr(torch, cut)():
            return net(z / torch.tensor(-1.0) @ torch.eye(8))

    def f(z):
        return net(z) + side(z)

    assert shifts_of(f).cuts_gradients
    close(gradient(f), gradient(lambda z: net(z) + net(-z)))
    close(gradient(f, through_detach=False), gradient(net))


def test_only_what_reaches_the_logits_is_reported(net):
    def f(z):
        assert (z.detach() < 100).all()
        return net(z) + net[0].bias.detach().sign().sum()

    shifts = shifts_of(f)
    assert not shifts.has_steps
    assert not shifts.cuts_gradients
    assert shifts_of(net[0]) is None


COMPILERS = {
    "traced": lambda net: torch.jit.trace(net, Z),
    "scripted": torch.jit.script,
    "frozen": lambda net: torch.jit.freeze(torch.jit.script(net)),
    "exported": lambda net: torch.export.export(net, (Z,)).module(),
    "compiled": lambda net: torch.compile(net, backend="eager"),
}


@each(COMPILERS)
def test_a_compiled_model_gets_the_same_gradient(net, f):
    compiled = f(net)
    close(gradient(compiled, through_detach=False), gradient(net))
    for _ in range(3):  # TorchScript then optimises the graph, and detaches its inputs
        true_gradient(compiled)
    close(gradient(compiled), gradient(net))


def test_writes_to_views_and_buffers_are_followed():
    def f(z):
        out = z.new_zeros(len(z), 10)
        window = out[:, :8]
        out[:, :4] = z[:, :4].tanh()
        out[:, 4:8] += z[:, 4:]
        out[:, 4:8].relu_()
        return window

    close(gradient(f), torch.cat([secants(torch.tanh)[:, :4], secants(torch.relu)[:, 4:]], 1))


def test_values_that_are_overwritten_later_still_count():
    @torch.no_grad()
    def f(z):
        other = z.flip(1)
        product, soft = z * other, z.tanh()
        other.zero_(), z.zero_()
        return product + soft

    close(gradient(f), 2 * Z.flip(1) + secants(torch.tanh))


def test_the_larger_of_two_units_shares_its_gradient():
    def f(z):
        return torch.maximum(2 * z[:, :4], z[:, 4:])

    share = secants(torch.relu, 2 * Z[:, :4] - Z[:, 4:])
    close(gradient(f), torch.cat([2 * share, 1 - share], 1))


def test_a_switch_pulls_towards_the_better_branch():
    def f(z):
        return torch.where(z[:, 3:4] > 0, z[:, 7:], z[:, :1])

    expected = true_gradient(f)
    expected[:, 3] = secants(lambda z: (z > 0).float())[:, 3] * (Z[:, 7] - Z[:, 0])
    close(gradient(f), expected)


def test_a_threshold_moves_with_its_operands():
    def f(z):
        return (z > 2 * z[:, 4:5]).float()

    pull = secants(lambda z: (z > 0).float(), Z - 2 * Z[:, 4:5])
    close(gradient(f), pull.index_add(1, torch.tensor([4]), -2 * pull.sum(1, keepdim=True)))


def test_the_kth_largest_keeps_the_number_of_winners():
    def f(z):
        return (z >= z.topk(3).values[:, -1:].expand_as(z)) * torch.arange(8.0)

    near = secants(lambda z: (z >= 0).float(), Z - Z[:, 5:6], WIDTH + 0.03)
    typical = (near * torch.arange(8)).sum(1, keepdim=True) / near.sum(1, keepdim=True)
    close(gradient(f, width=WIDTH + 0.03), near * (torch.arange(8) - typical))


CHOICES = {
    "one_hot": lambda z: F.one_hot(z.argmax(1), 8) * torch.arange(8.0),
    "index": lambda z: torch.arange(8.0)[z.max(1).indices][:, None],
    "gather": lambda z: torch.arange(8.0).expand(3, 8).gather(1, (-z).argmin(1, keepdim=True)),
    "equality": lambda z: (z.argmax(1)[:, None] == torch.arange(8)) * torch.arange(8.0),
}


@each(CHOICES)
def test_an_argmax_gets_the_gradient_of_a_soft_mixture(f):
    mixture = true_gradient(lambda z: (z / (SHIFT * WIDTH[:, None])).softmax(1) * torch.arange(8))
    close(gradient(f), mixture)
    assert shifts_of(f).has_steps


def test_only_a_saturated_softmax_is_softened():
    def f(z, scale=1.0):
        return (scale * z).softmax(1)[:, 6:7]

    close(gradient(f), true_gradient(f))
    close(gradient(lambda z: f(z, 1e3)), true_gradient(lambda z: f(z / (SHIFT * WIDTH[:, None]))))


def test_rows_do_not_depend_on_each_other(net):
    shifts, width = shifts_of(net), torch.tensor([0.0, 0.5, 2.0])
    alone = [gradient(net, z[None], w[None], shifts=shifts) for z, w in zip(Z, width, strict=True)]
    close(gradient(net, Z, width), torch.cat(alone))


def test_rows_on_another_axis_are_found_or_left_hard():
    close(gradient(lambda z: z.T.contiguous().tanh().T), secants(torch.tanh))
    close(gradient(lambda z: z.reshape(4, 6).tanh().view_as(z).round()), true_gradient(torch.tanh))


def test_shifts_are_pooled_over_batches():
    batches = [(Z[:1], Z[:1] + 3 * SHIFT), *[(Z[1:], Z[1:])] * 4]
    close(gradient(torch.tanh, shifts=measure_shifts(torch.tanh, batches, 1)), secants(torch.tanh))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        return 2 * z

    @staticmethod
    def backward(ctx, gradient):
        return 0 * gradient


def with_own_gradient(z):
    return torch.autograd.grad(z.square().sum(), z, create_graph=True)[0]


DOUBLINGS = {
    "custom function": Doubled.apply,
    "checkpoint": lambda z: checkpoint(lambda z: 2 * z, z, use_reentrant=False),
    "reentrant checkpoint": lambda z: checkpoint(lambda z: 2 * z, z, use_reentrant=True),
    "own gradient": with_own_gradient,
    "sparse": lambda z: torch.sparse.mm(2 * torch.eye(8).to_sparse(), z.T).T,
    "float64": lambda z: (2 * z.double()).float(),
}


@each(DOUBLINGS)
def test_unusual_means_are_followed(f):
    close(gradient(lambda z: f(z.tanh())), 2 * secants(torch.tanh))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.TransformerEncoderLayer])
def test_fused_layers_keep_their_true_gradient_at_width_zero(kind):
    layer = kind(2, 2, batch_first=True).eval().requires_grad_(False)

    def f(z):
        out = layer(z.tanh().view(3, 4, 2))
        return (out[0] if isinstance(out, tuple) else out)[:, -1] * torch.arange(2)

    close(gradient(f, width=torch.zeros(3)), true_gradient(f))


def test_a_numpy_detour_gives_logits_and_no_gradient(net):
    def f(z):
        return net(torch.from_numpy(2 * z.detach().numpy()))

    output, *_ = traced(f, Z, shifts_of(net).widths(WIDTH, True), True)
    assert torch.equal(output, f(Z))
    assert not output.requires_grad


def test_what_cannot_be_followed_raises_an_error(net):
    with pytest.raises(NotImplementedError, match="Complex"):
        shifts_of(lambda z: net(z) + torch.fft.fft(z).abs()[:, :4])


def test_integer_operations_in_place_run_once():
    def f(z):
        levels = (4 * z).long()
        levels <<= 1
        return z.tanh() + levels

    close(gradient(f), secants(torch.tanh))


def test_autocast_changes_only_the_precision(net):
    expected = gradient(net)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(gradient(net), expected, atol=0.01, rtol=0)


def test_a_random_model_runs_once_and_draws_what_it_would_have(net):
    calls = []

    def f(z):
        calls.append(z)
        return net(F.dropout(z, inplace=True) + z.clone().normal_() + torch.randn_like(z))

    shifts = shifts_of(f)
    with torch.random.fork_rng():
        expected = f(Z.clone())
    calls.clear()
    assert torch.equal(traced(f, Z, shifts.widths(WIDTH, True), True)[0], expected)
    assert len(calls) == 1


def test_nothing_is_read_from_the_device(net):
    def f(z):
        h = net(z).tanh()
        h = h * (h >= h.topk(2).values[:, 1:])
        return h.sign() + h.softmax(1) + h.gather(1, h.argmax(1, keepdim=True))

    shifts = shifts_of(f)
    net.to("meta")
    output, leaf, _ = traced(f, Z.to("meta"), shifts.widths(WIDTH.to("meta"), False), True)
    assert torch.autograd.grad(output, leaf, torch.ones_like(output))[0].shape == Z.shape


def test_activations_are_freed_without_the_garbage_collector(net):
    shifts, storages = shifts_of(net), []
    for layer in net:
        layer.register_forward_hook(
            lambda *io: storages.append(weakref.ref(io[2].untyped_storage()))
        )
    gc.disable()
    try:
        traced(net, Z, shifts.widths(WIDTH, True), True)
        assert not any(storage() for storage in storages)
    finally:
        gc.enable()


def test_tokens_that_are_folded_into_the_batch_are_smoothed_by_row():
    close(gradient(lambda z: z.reshape(-1, 2).tanh().reshape(z.shape)), secants(torch.tanh))


def reader(forward, x=Z):
    """Reads as a search does. Each gradient comes with whether the tracer was spared."""
    intercepted = []

    def watched(z):
        intercepted.append(is_in_torch_dispatch_mode())
        return forward(z)

    classifier = Classifier(watched, x.device)
    way = Smoothed(Backprop(classifier, classifier), shifts_of(forward, x))

    def read(x=x, width=WIDTH):
        (reading,) = way.read(x, [lambda z: z.sum(1)], Softness(width, torch.full((3,), SHIFT)))
        assert torch.equal(reading.logits, forward(x.clone().requires_grad_().clone()))
        return reading.gradient, not intercepted[-1]

    return read


@each(RELUS | {"module": nn.ReLU(), "module in place": nn.ReLU(inplace=True)})
def test_a_search_reads_that_slope_too(f):
    found, spared = reader(f)()
    close(found, secants(torch.relu))
    assert spared == (f in (torch.relu, torch.relu_, RELUS["view"]) or isinstance(f, nn.ReLU))


COMMON = {
    "leaky in place": nn.LeakyReLU(0.2, inplace=True),
    "relu6": nn.ReLU6(),
    "elu": nn.ELU(0.5),
    "softplus": nn.Softplus(3),
    "mish": nn.Mish(),
    "after a bias": lambda z: F.gelu(z + torch.linspace(-1, 1, 8)),
    "tanh_": torch.Tensor.tanh_,
    "sigmoid": torch.sigmoid,
    "attention": lambda z: (50 * z).softmax(-1) * torch.arange(8),
    "attention by keyword": lambda z: F.softmax(50 * z, dim=1) * torch.arange(8),
}


def between_layers(unit):
    return lambda z: unit(z @ torch.eye(8)) @ torch.eye(8)


@each(STRETCHED | COMMON)
def test_a_common_unit_is_smoothed_in_the_models_own_graph(f):
    f, width = between_layers(f), torch.tensor([0.0, 0.5, 2.0])
    found, spared = reader(f)(width=width)
    assert spared
    close(found, gradient(f, width=width))
    close(found[0], true_gradient(f)[0])


COMPILED = ("silu in place", "gelu by tanh", "leaky in place", "softplus", "tanh_", "attention")


@each({name: (STRETCHED | COMMON)[name] for name in COMPILED} | {"relu": nn.ReLU(inplace=True)})
def test_the_smoothed_step_is_compiled_with_the_model(f, monkeypatch):
    f, graphs = between_layers(f), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    classifier = Classifier(f, Z.device)
    plain = Backprop(classifier, classifier)
    way = Smoothed(plain, shifts_of(f), compiled=Compiled(plain, new_compilation(Z.device), 4))
    for width in (WIDTH, torch.tensor([0.0, 0.5, 2.0]), None):
        softness = None if width is None else Softness(width, torch.full((3,), SHIFT))
        (reading,) = way.read(Z, [lambda z: z.sum(1)], softness)
        close(reading.gradient, true_gradient(f) if width is None else gradient(f, width=width))
    assert len(graphs) == 1


def test_a_residual_network_is_smoothed_in_its_own_graph():
    x = torch.linspace(-40, 40, 3 * 2 * 16).sin().view(3, 2, 4, 4)
    x = x.contiguous(memory_format=torch.channels_last)
    first, second = nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2).eval()

    def f(z):
        h = second(first(first(z).relu_()))
        h += z
        return F.relu(h).flatten(1) @ torch.eye(32, 5)

    width = torch.tensor([0.0, 0.5, 2.0])
    found, spared = reader(f, x)(width=width)
    assert spared
    close(found, gradient(f, x, width))
    close(found[0], true_gradient(f, x)[0])


def hooked(z):
    z.register_hook(torch.neg)
    return z.relu()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        return z.view_as(z)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


HIDDEN = {
    "hook": hooked,
    "custom function": lambda z: Reversed.apply(z).relu(),
    "scripted": torch.jit.CompilationUnit("def f(z):\n    return z.relu()\n").f,
    "checkpoint": lambda z: checkpoint(torch.relu, z, use_reentrant=False),
    "cap that the trial does not reach": lambda z: z.relu().clamp_max(500),
}


@each(HIDDEN)
def test_a_model_whose_own_graph_would_mislead_is_traced(f):
    far_from_switching = 5 * Z[0] + 10 * Z[0].sign()  # the trial is on the first row
    z = torch.stack([far_from_switching, Z[1], Z[2] + 500])
    found, spared = reader(f, z)()
    assert not spared
    close(found, gradient(f, z))


def test_a_branch_that_the_trial_did_not_take_is_smoothed_too():
    read = reader(lambda z: z.relu() if z.max() < 5 else z.clamp_min(0))
    assert read()[1]
    close(read(2 * Z)[0], secants(torch.relu, 2 * Z))


def test_the_gradient_takes_the_layout_of_the_activations():
    """Batch normalisation is three times slower on a gradient in another one."""
    x = Z.reshape(3, 2, 2, 2).contiguous(memory_format=torch.channels_last)
    assert gradient(lambda z: z.relu().mean((2, 3)), x).stride() == x.stride()
