"""What APGD, FAB and Square all promise."""

import pytest
import torch

from jostle.attacks import APGD, FAB, Square, apgd_rgd
from jostle.parts import DLR
from jostle.parts.logits import lead
from tests.compat.toys import NORMS, SHAPES, Recorder, admitted, fooled, problem, radius

each_norm = pytest.mark.parametrize("norm", NORMS)
each_attack = pytest.mark.parametrize(
    "attack",
    [
        APGD(loss=DLR(), steps=8, stop_early=True),
        apgd_rgd(step=1.0, steps=4),
        FAB(steps=5, random_start=True),
        Square(queries=12),
    ],
    ids=["apgd", "apgd-rgd", "fab", "square"],
)


@each_attack
@each_norm
def test_runs_on_any_shape(attack, norm):
    for shape in SHAPES:
        model, x, y = problem(shape, classes=3)
        threat = {"eps": radius(norm, shape, 0.4), "norm": norm}
        examples = attack(model, x, y, **threat)
        assert admitted(x, examples, **threat)
        assert lead(model(examples), y).sum() < lead(model(x), y).sum()


@each_attack
@each_norm
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_keeps_the_inputs_type(attack, norm, dtype):
    model, x, y = problem(dtype=dtype)
    x = (1.4 * x - 0.2).clamp(0, 1)
    y, threat = model(x).argmax(1), {"eps": radius(norm, (16,), 0.4), "norm": norm}
    examples = attack(model, x, y, **threat)
    assert examples.dtype == dtype
    assert admitted(x, examples, **threat)
    assert fooled(model, examples, y).any()


@each_attack
@each_norm
@pytest.mark.parametrize("bounds", [(-0.1, 1.1), (0, torch.inf), (-torch.inf, torch.inf)])
def test_obeys_masks_radii_and_bounds_at_every_read(attack, norm, bounds):
    model, x, y = problem((2, 5, 5), classes=3)
    mask = torch.arange(50).view(2, 5, 5) % 3 > 0
    eps = radius(norm, (50,)) * torch.linspace(0, 10, len(x)).view(-1, 1, 1, 1)
    if norm == "Linf":
        eps = eps * torch.linspace(0, 2, 5)
    threat = {"eps": eps, "norm": norm, "bounds": bounds, "mask": mask}
    recorder = Recorder(model)
    examples = attack(recorder, x, y, **threat)
    assert admitted(x, examples, **threat)
    assert fooled(model, examples, y).any()
    seen = torch.cat(recorder.calls)
    assert bounds[0] <= seen.min() <= seen.max() <= bounds[1]
    assert torch.isin(seen[:, ~mask], x[:, ~mask]).all()


@each_attack
@each_norm
def test_rows_at_different_steps_give_what_one_batch_gives(attack, norm):
    linear, x, y = problem((2, 5, 5), classes=3)

    def model(inputs):  # a matrix product would round differently in each batch size
        return (inputs.flatten(1)[:, None] * linear[1].weight).sum(2) + linear[1].bias

    threat = {"eps": radius(norm, (50,), 0.4), "norm": norm}
    assert torch.equal(attack(model, x, y, **threat), attack(model, x, y, batch_size=5, **threat))


@pytest.mark.parametrize("attack", [APGD(steps=20), FAB(steps=20), Square(queries=300)])
def test_reaches_a_given_target(attack):
    model, x, _ = problem(classes=4)
    labels, targets = model(x).argmax(1), model(x).argmin(1)
    assert torch.equal(model(attack(model, x, labels, eps=0.5, targets=targets)).argmax(1), targets)
