import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from jostle import InputError
from jostle.compat import AutoAttack
from jostle.compat.state import StateFile
from jostle.files import read_tensors, write_tensors
from tests.compat.toys import problem, quick

pytestmark = pytest.mark.filterwarnings("ignore:AutoAttack")


class Counted:
    """A model that is interrupted at its `limit`th call."""

    def __init__(self, model, limit=None, before_interrupt=lambda: None):
        self.model, self.limit, self.before_interrupt, self.calls = (
            model,
            limit,
            before_interrupt,
            0,
        )

    def __call__(self, inputs):
        self.calls += 1
        if self.calls == self.limit:
            self.before_interrupt()
            raise KeyboardInterrupt
        return self.model(inputs)


def run(model, x, y, path, bs=4, edit=lambda _: None, **arguments):
    adversary = quick(AutoAttack(model, **{"eps": 0.04, "seed": 0, "device": "cpu"} | arguments))
    adversary.attacks_to_run = ["square", "apgd-t"]
    edit(adversary)
    return adversary.run_standard_evaluation(x, y, bs, return_labels=True, state_path=path)


@pytest.fixture
def finished(tmp_path):
    run(*problem(), tmp_path / "state")
    return tmp_path / "state"


@pytest.mark.parametrize("share", [0.3, 0.95])
def test_an_interrupted_run_resumes_to_the_same_result(share, tmp_path):
    model, x, y = problem(dtype=torch.float64)
    whole, resumed, path = Counted(model), Counted(model), str(tmp_path / "new" / "state.json")
    expected = run(whole, x, y, None)
    with pytest.raises(KeyboardInterrupt):
        run(Counted(model, int(share * whole.calls)), x, y, path)
    torch.testing.assert_close(run(resumed, x, y, path), expected, rtol=0, atol=0)
    # Only the checks, the clean pass and the batches in flight are done again.
    assert resumed.calls < (1 - share) * whole.calls + 45


def test_a_killed_run_resumes_from_its_last_save(tmp_path, monkeypatch):
    monkeypatch.setattr(StateFile, "save_if_due", StateFile.save)
    model, x, y = problem(dtype=torch.float64)
    path, left = tmp_path / "state", tmp_path / "left"
    with pytest.raises(KeyboardInterrupt):
        run(Counted(model, 80, lambda: left.write_bytes(path.read_bytes())), x, y, path)
    assert len(load_file(left)["examples"]) > 0
    torch.testing.assert_close(run(Counted(model), x, y, left, bs=7), run(model, x, y, None))


def test_a_finished_run_gives_its_examples_again_without_a_seed(tmp_path):
    model, x, y = problem()
    first, again = run(Counted(model), x, y, tmp_path / "state", seed=None), Counted(model)
    torch.testing.assert_close(run(again, x, y, tmp_path / "state", 250, seed=None), first)
    assert again.calls <= 18  # the checks, and a pass on the inputs and on the examples


def test_refuses_another_run(finished):
    model, x, y = problem()
    other, _, _ = problem()
    other[1].bias += 1e-4
    saved = finished.read_bytes()

    def with_cross_entropy(adversary):
        adversary.square.loss = "ce"

    for what, attempt in [
        ("settings", lambda: run(model, x, y, finished, eps=0.05)),
        ("settings", lambda: run(model, x, y, finished, norm="L2")),
        ("settings", lambda: run(model, x, y, finished, edit=lambda a: a.attacks_to_run.pop())),
        ("settings", lambda: run(model, x, y, finished, edit=lambda a: quick(a, queries=7))),
        ("settings", lambda: run(model, x, y, finished, edit=with_cross_entropy)),
        ("seed", lambda: run(model, x, y, finished, seed=1)),
        ("data", lambda: run(model, x.flip(0), y.flip(0), finished)),
        ("data", lambda: run(model, x, y.roll(1), finished)),
        ("model", lambda: run(other, x, y, finished)),
    ]:
        with pytest.raises(InputError, match=f"differs in {what}"):
            attempt()
    assert finished.read_bytes() == saved


@pytest.mark.parametrize("noise", [0, 0.01])
def test_knows_a_function_by_its_outputs(noise, tmp_path):
    model, x, y = problem()

    def noisy(inputs):
        return model(inputs + noise * torch.randn_like(inputs))

    first = run(noisy, x, y, tmp_path / "state")
    torch.testing.assert_close(run(noisy, x, y, tmp_path / "state", bs=7), first)
    with pytest.raises(InputError, match="differs in model"):
        run(lambda inputs: noisy(1 - inputs), x, y, tmp_path / "state")


def test_refuses_a_changed_defence_that_leaves_the_clean_outputs_alone(tmp_path):
    model, x, _ = problem()
    x = (4 * x).round() / 4
    y, path = model(x).argmax(1), tmp_path / "state"
    run(lambda z: model(z), x, y, path)
    saved = path.read_bytes()
    for what, defence in [
        ("model", lambda z: z + ((4 * z).round() / 4 - z).detach()),
        ("whether gradients pass", lambda z: z.detach()),
        ("whether the outputs vary", lambda z: z + 1e-3 * torch.randn_like(z)),
    ]:
        with pytest.raises(InputError, match=f"differs in {what}"):
            run(lambda z, defence=defence: model(defence(z)), x, y, path)
    assert path.read_bytes() == saved


def test_refuses_survivors_whose_defence_has_gone(tmp_path):
    model, x, _ = problem()
    x = (4 * x).round() / 4
    y, path = model(x).argmax(1), tmp_path / "state"
    examples, _ = run(lambda z: model(z + ((4 * z).round() / 4 - z).detach()), x, y, path)
    assert examples.equal(x)
    with pytest.raises(InputError, match="differs in model"):
        run(lambda z: model(z), x, y, path)


def test_checks_the_examples_of_a_file_that_recorded_no_probes(tmp_path):
    model, x, _ = problem()
    x = (4 * x).round() / 4
    y, path = model(x).argmax(1), tmp_path / "state"
    run(lambda z: model(z), x, y, path)
    tensors, header = read_tensors(path)
    del header["probed"]
    write_tensors(path, tensors, header)
    with pytest.raises(InputError, match="differs in model"):
        run(lambda z: model(z + ((4 * z).round() / 4 - z).detach()), x, y, path)


def test_a_model_in_training_mode_resumes_at_another_batch_size(tmp_path):
    linear, x, _ = problem()
    model = nn.Sequential(nn.BatchNorm1d(16), linear).train()
    y = model(x).argmax(1)
    first = run(model, x, y, tmp_path / "state", bs=16)
    torch.testing.assert_close(run(model, x, y, tmp_path / "state", bs=8), first)


def test_an_example_that_rounding_has_undone_does_not_count(tmp_path):
    x, y = torch.tensor([[0.53995], [0.51]]), torch.zeros(2).long()
    for boundary, expected in ((0.5, [1, 1]), (0.4999, [0, 1])):

        def model(inputs, boundary=boundary):
            return torch.cat([inputs, 0 * inputs + boundary], 1)

        examples, labels = run(model, x, y, tmp_path / "state")
        assert labels.tolist() == model(examples).argmax(1).tolist() == expected
    assert examples[0].equal(x[0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda _: b'{"_attacks_to_run": "{\'square\'}"}', "original's JSON"),
        (lambda content: content[:-10], "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
    ],
)
def test_refuses_and_keeps_a_file_it_cannot_read(spoil, message, finished):
    content = spoil(finished.read_bytes())
    finished.write_bytes(content)
    with pytest.raises(InputError, match=message):
        run(*problem(), finished)
    assert finished.read_bytes() == content


def test_refuses_a_later_format(finished):
    tensors, header = read_tensors(finished)
    later = finished.with_name("later")
    write_tensors(later, tensors, header | {"version": "2"})
    with pytest.raises(InputError, match="format version 2"):
        run(*problem(), later)
