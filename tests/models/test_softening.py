import pytest
import torch
from torch import nn

from jostle.data.samples import Tensors
from jostle.engine import Checker, Runner
from jostle.evaluation.stages.sweeps import measure_shifts
from jostle.models.classifier import Classifier
from jostle.models.door import open_model
from jostle.models.gradients import Backprop, Shifts, Smoothed, Softness
from jostle.models.gradients.smoothing import SoftRelus, TraceableSoftRelus
from jostle.threat import Threat


def plain(model):
    return Backprop(Classifier(model, torch.device("cpu")), model)


def read(gradients, x, softness=None):
    return next(gradients.read(x, [lambda logits: logits.sum(1)], softness))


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
    shift = torch.tensor([1.0, 2.0, 0.5, 4.0])
    shifts = Shifts((1 / shift,), radius=0.1)
    with watcher(shifts.inverses, shifts.steepness(Softness(softness, torch.full((2,), 0.05)))):
        reading = read(plain(lambda x: relu(x * 1)), x)
    assert reading.logits.equal(x.relu())
    expected = (x / (shift * softness[:, None] / 2)).sigmoid()
    torch.testing.assert_close(reading.gradient, expected, atol=1e-5, rtol=0)


def test_a_hard_row_has_the_true_gradient_whatever_its_company():
    x = torch.tensor([[-1e-6, 0.0, 1e-6, -5.0]]).repeat(2, 1)
    shifts = Shifts((torch.ones(4),), radius=1.0)
    softness = Softness(torch.tensor([0.0, 0.5]), torch.ones(2))
    reading = read(Smoothed(plain(torch.relu), shifts), x, softness)
    assert reading.gradient[0].tolist() == [0, 0, 1, 0]


def test_a_relu_that_was_not_measured_keeps_its_own_gradient():
    x = torch.tensor([[-0.1, 0.1]])
    gradients = Smoothed(plain(lambda x: x.relu().relu()), Shifts((torch.ones(3),), 1.0))
    assert read(gradients, x, Softness(*torch.ones(2, 1))).gradient.tolist() == [[0, 1]]


@pytest.mark.parametrize("batch_size", [1, 6, 100])
@pytest.mark.parametrize("frozen", [False, True], ids=["gradient", "no gradient"])
def test_shifts_are_the_weights_times_the_radius(batch_size, frozen):
    """Each unit sees one input, which a step moves by ε whatever the sign."""
    weights, eps = torch.tensor([1.0, -3.0, 0.5]), 0.1
    x, y = torch.full((5, 3), 0.5), torch.zeros(5, dtype=torch.int64)

    def model(x):
        return (x * weights + (-9 if frozen else 9)).relu() @ torch.tensor([[1.0, 0]] * 3)

    with open_model(model, Tensors(x, y)) as classifier:
        plainly, threat = Backprop(classifier, classifier), Threat.build(x.shape, eps)
        runner = Runner(Tensors(x, y), threat, plainly, Checker(classifier))
        shifts = measure_shifts(runner, torch.arange(5), batch_size)
    squares = (weights * eps) ** 2
    assert shifts.radius == pytest.approx(eps)
    torch.testing.assert_close(
        shifts.inverses[0], (0.8 * squares + 0.2 * squares.mean()).rsqrt(), rtol=1e-4, atol=0
    )
