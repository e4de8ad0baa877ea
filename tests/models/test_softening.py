import pytest
import torch
from torch import nn

from jostle.data.samples import Tensors
from jostle.models.classifier import Passes, borrow
from jostle.models.reader import Reader
from jostle.models.softening import SoftRelus, Swings, TraceableSoftRelus
from jostle.models.surrogate import View
from jostle.search.bench import Bench
from jostle.search.calibration import measure_swings
from jostle.search.verifier import Verifier
from jostle.threat import Threat

RELUS = {
    "function": torch.relu,
    "module": nn.ReLU(),
    "in place": nn.ReLU(inplace=True),
    "result unused": lambda x: (x.relu_(), x)[1],
}


@pytest.mark.parametrize("watcher", [SoftRelus, TraceableSoftRelus])
@pytest.mark.parametrize("relu", RELUS.values(), ids=RELUS)
@pytest.mark.parametrize("softness", [(0.5, 0.0), (0.5, 0.5)])
def test_soft_relus_change_the_gradient_and_not_the_output(watcher, relu, softness):
    x, softness = torch.tensor([[-1.0, -0.2, 0.2, 1.0]]).repeat(2, 1), torch.tensor(softness)
    swing = torch.tensor([1.0, 2.0, 0.5, 4.0])
    swings = Swings((1 / swing,), radius=0.1)
    steepness = swings.steepness(softness, radius=torch.full((2, 1), 0.05))
    (reading,) = Reader(lambda x: relu(x * 1), Passes()).read_each(
        x, [lambda logits: logits.sum(1)], watcher(swings.inverses, steepness)
    )
    assert reading.logits.equal(x.relu())
    expected = (x / (swing * softness[:, None] / 2)).sigmoid()
    torch.testing.assert_close(reading.gradient, expected, atol=1e-5, rtol=0)


def test_a_hard_row_has_the_true_gradient_whatever_its_company():
    x = torch.tensor([[-1e-6, 0.0, 1e-6, -5.0]]).repeat(2, 1)
    swings = Swings((torch.ones(4),), radius=1.0)
    steepness = swings.steepness(torch.tensor([0.0, 0.5]), radius=torch.ones(2, 1))
    reading = Reader(torch.relu, Passes(), swings=swings).read(x, lambda z: z.sum(1), steepness)
    assert reading.gradient[0].tolist() == [0, 0, 1, 0]


def test_a_relu_that_was_not_measured_keeps_its_own_gradient():
    x = torch.tensor([[-0.1, 0.1]])
    reader = Reader(lambda x: x.relu().relu(), Passes(), swings=Swings((torch.ones(3),), 1.0))
    assert reader.read(x, lambda z: z.sum(1), torch.ones(1)).gradient.tolist() == [[0, 1]]


@pytest.mark.parametrize("batch_size", [1, 6, 100])
@pytest.mark.parametrize("frozen", [False, True], ids=["gradient", "no gradient"])
def test_swings_are_the_weights_times_the_radius(batch_size, frozen):
    """Each unit sees one input, which a step moves by ε whatever the sign."""
    weights, eps = torch.tensor([1.0, -3.0, 0.5]), 0.1
    x, y = torch.full((5, 3), 0.5), torch.zeros(5, dtype=torch.int64)

    def model(x):
        return (x * weights + (-9 if frozen else 9)).relu() @ torch.tensor([[1.0, 0]] * 3)

    with borrow(model, x) as classifier:
        bench = Bench(Tensors(x, y), Threat.build(x.shape, eps), Verifier(classifier), View())
        swings = measure_swings(bench, torch.arange(5), batch_size)
    squares = (weights * eps) ** 2
    assert swings.radius == pytest.approx(eps)
    torch.testing.assert_close(
        swings.inverses[0], (0.8 * squares + 0.2 * squares.mean()).rsqrt(), rtol=1e-4, atol=0
    )
