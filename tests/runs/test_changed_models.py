"""A folder is reused by the same model, however it rounds, and by no other with its weights."""

import copy

import pytest
import torch
from torch import nn

import jostle

pytestmark = pytest.mark.usefixtures("without_reports")

EPS = 0.1


class Defended(nn.Module):
    """The same weights, with a change to the logits that may depend on the inputs."""

    def __init__(self, model, change):
        super().__init__()
        self.model, self.change = model, change
        self.eval()

    def forward(self, x):
        return self.change(x, self.model(x))


@pytest.fixture(scope="module")
def job(digits):
    return digits[0], (digits[1][:60], digits[2][:60])


@pytest.fixture(scope="module")
def finished(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, jostle.evaluate(*job, eps=EPS, out=folder)


def near(x, centres):
    """Marks the inputs near a corner of the ball around one of `centres`, where attacks end."""
    moves = (x.flatten(1)[:, None] - centres.flatten(1)).abs()
    corner = (moves.amax(2) <= 1.01 * EPS) & ((moves > 0.9 * EPS).sum(2) > 16)
    return corner.any(1, keepdim=True)


def favouring(classes, rows, logits):
    return logits + 100 * rows * nn.functional.one_hot(classes, 10)


def test_a_change_to_one_clean_prediction_is_refused(job, finished):
    def change(x, logits):
        rows = (x == job[1][0][58]).flatten(1).all(1, keepdim=True)
        return favouring(logits.argmin(1), rows, logits)

    with pytest.raises(jostle.InputError, match="than are stored for 1 of its samples"):
        jostle.evaluate(Defended(job[0], change), job[1], eps=EPS, out=finished[0])


def test_a_defence_that_only_undoes_an_example_is_refused(job, finished):
    (x, y), sample = job[1], finished[1].verdicts.index("broken")

    def change(points, logits):
        return favouring(y[sample], near(points, x[[sample]]), logits)

    with pytest.raises(jostle.InputError, match="than are stored for 1 of its samples"):
        jostle.evaluate(Defended(job[0], change), job[1], eps=EPS, out=finished[0])


@pytest.mark.parametrize("saved_later", [False, True])
def test_a_change_that_only_makes_survivors_breakable_is_refused(
    job, finished, tmp_path, saved_later
):
    folder, result = finished
    if saved_later:
        jostle.evaluate(*job, eps=EPS).save(folder := tmp_path)

    def change(x, logits):
        return favouring(logits.argmin(1), near(x, job[1][0][result.survivors]), logits)

    with pytest.raises(jostle.InputError, match="the model has other outputs than are stored"):
        jostle.evaluate(Defended(job[0], change), job[1], eps=EPS, out=folder)


def rejecting(threshold):
    def change(x, logits):
        unsure = logits.softmax(1).amax(1, keepdim=True) < threshold
        return torch.cat([logits, torch.where(unsure, 50.0, -50.0)], 1)

    return change


@pytest.mark.parametrize(
    "changes",
    [
        lambda model: (rejecting(0.3), rejecting(0.6)),
        lambda model: (rejecting(0), lambda x, _: rejecting(0)(x, model((x * 16).round() / 16))),
    ],
    ids=["threshold", "rounding"],
)
def test_another_defence_is_another_model(job, tmp_path, changes):
    x, y = job[1]
    sure = job[0](x).softmax(1).amax(1).argsort(descending=True)
    data = (x[sure] * 16).round() / 16, y[sure]  # neither defence shows on the first sample
    first, second = (Defended(job[0], change) for change in changes(job[0]))
    options = {"eps": 0.02, "reject": 10, "effort": "quick"}
    results = (
        jostle.evaluate(first, data, out=tmp_path, **options),
        jostle.evaluate(second, data, **options),
    )
    assert not jostle.compare(results).to_dict()["same_model"]
    with pytest.raises(jostle.InputError, match="the model has other"):
        jostle.evaluate(second, data, out=tmp_path, **options)


def test_another_devices_rounding_is_the_same_model(job, finished):
    def rounded(x, logits):
        return logits * (1 + 2e-5 * (1e4 * logits).sin())

    again = jostle.evaluate(Defended(job[0], rounded), job[1], eps=EPS, out=finished[0])
    assert again.verdicts == finished[1].verdicts


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_goes_on_at_another_batch_size(job, tmp_path, dtype):
    model, options = copy.deepcopy(job[0]).to(dtype), {"eps": EPS, "effort": "quick"}
    first = jostle.evaluate(model, job[1], out=tmp_path, **options)
    again = jostle.evaluate(model, job[1], out=tmp_path, batch_size=1, **options)
    assert again.verdicts == first.verdicts


def test_a_model_whose_noise_no_seed_repeats_is_checked_by_votes(job, tmp_path):
    (x, y), generator = (part[:30] for part in job[1]), torch.Generator().manual_seed(0)

    def noisy(x, logits):
        return logits + 0.1 * torch.randn(logits.shape, generator=generator)

    def defended(points, logits):
        nearest = torch.cdist(points.flatten(1), x.flatten(1)).argmin(1)
        return noisy(points, favouring(y[nearest], near(points, x), logits))

    options = {"eps": EPS, "effort": "quick", "draws": 2, "out": tmp_path}
    first, again = (jostle.evaluate(Defended(job[0], noisy), (x, y), **options) for _ in range(2))
    assert again.verdicts == first.verdicts
    with pytest.raises(jostle.InputError, match="other outputs than are stored"):
        jostle.evaluate(Defended(job[0], defended), (x, y), **options)
