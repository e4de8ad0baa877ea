import pytest
import torch

from jostle import Attack, parts
from jostle.attacks.annealed import Annealed
from jostle.engine import Findings, Probe, Task
from jostle.models.classifier import Passes
from jostle.models.reader import Reader
from jostle.streams import Streams
from jostle.threat import Threat


@pytest.mark.parametrize("norm", ["Linf", "L2", "L1"])
@pytest.mark.parametrize(
    "attack",
    [
        Attack(),
        Annealed(start=parts.Corner(), softness=(0.2,), noise=1.0),
        Attack(update=parts.Momentum(parts.SignPGD()), start=parts.Uniform()),
    ],
)
def test_a_step_keeps_to_its_device_and_never_waits_for_it(attack, norm):
    """Meta tensors have no values, so reading one on the host raises."""
    x, rows = torch.empty(4, 6, device="meta"), torch.arange(4, device="meta")
    model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.ReLU()).to("meta")
    region = Threat.build(x.shape, 0.1, norm).around(x, rows)
    task = Task(region, rows, Streams.of(0, rows), rivals=rows[:, None])
    findings = Findings.blank(rows, task)
    probe = Probe(Reader(model, Passes()), task, findings)
    state = attack._step(task, attack._begin(task), rows, probe)
    assert state.point.is_meta
    assert findings.margin.shape == (4,)


@pytest.mark.parametrize("in_place", [False, True])
def test_soft_relus_change_the_gradient_and_not_the_output(in_place):
    x = torch.tensor([[-1.0, -0.2, 0.2, 1.0]]).repeat(2, 1)
    reader = Reader(lambda x: torch.nn.functional.relu(x * 1, inplace=in_place), Passes())
    reading = reader.read(x, lambda logits: logits.sum(1), softness=torch.tensor([0.5, 0.0]))
    assert reading.logits.equal(x.relu())
    expected = torch.stack([(x[0] / (0.5 * x[0].std(correction=0))).sigmoid(), (x[1] > 0).float()])
    torch.testing.assert_close(reading.gradient, expected, atol=1e-5, rtol=0)
