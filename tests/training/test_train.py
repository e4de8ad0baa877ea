import json
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy, pad

from jostle import InputError, training
from jostle.attacks import APGD, pgd
from jostle.data.samples import Tensors
from jostle.loading.checkpoints import Checkpoint
from jostle.runs.ranks import Ranks
from jostle.streams import Streams
from jostle.training import session, train
from jostle.training.batches import augmented, rest_of_epoch, split
from jostle.training.recipe import Recipe
from tests.linear import exact_margins

QUICK = {"eps": 0.1, "attack": pgd(step=1.0, steps=1), "epochs": 2, "batch_size": 64}


@pytest.fixture
def data(pixels):
    return pixels[0][:300] / 255, pixels[1][:300]


def network(activation=nn.ReLU, width=16):
    torch.manual_seed(0)
    hidden = nn.Linear(64, width), nn.BatchNorm1d(width), activation(), nn.Dropout(0.1)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(width, 10))


def linear():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


def test_it_raises_the_exact_robust_accuracy(pixels, tmp_path):
    x, y = pixels[0] / 255, pixels[1]
    robust = {}
    for eps in (0.0, 0.15):
        model, settings = linear(), QUICK | {"eps": eps, "epochs": 6, "lr": 1.0, "augment": "none"}
        train(model, (x[:1500], y[:1500]), out=tmp_path / str(eps), **settings)
        robust[eps] = (exact_margins(model, x[1500:], y[1500:], 0.15) > 0).double().mean()
    assert robust[0.15] > max(0.4, robust[0.0] + 0.05)


def test_without_a_radius_it_is_pytorchs_sgd(data, tmp_path):
    settings = QUICK | {
        "eps": 0.0,
        "augment": "none",
        "held_out": 44,
        "epochs": 5,
        "batch_size": 256,
    }
    train(linear(), data, out=tmp_path, **settings)
    trained_on, _ = split(Tensors(*data), 44)
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    for angle in torch.arange(5) * 2 * torch.pi / 9:
        optimizer.param_groups[0]["lr"] = 0.1 * float(1 + angle.cos()) / 2
        optimizer.zero_grad()
        cross_entropy(model(trained_on.inputs(torch.arange(256))), trained_on.labels).backward()
        optimizer.step()
    torch.testing.assert_close(load_file(tmp_path / "last.safetensors"), dict(model.state_dict()))


def test_the_best_held_out_epoch_is_kept(data, tmp_path, monkeypatch):
    scores, weights = iter([0.2, 0.5, 0.3]), []

    def scripted(model, *_):
        weights.append(model[1].weight.detach().clone())
        return 1.0, next(scores), 0.5

    monkeypatch.setattr(session, "accuracies", scripted)
    model = network()
    assert train(model, data, out=tmp_path, **QUICK | {"epochs": 3}).best.number == 2
    assert model[1].weight.equal(weights[1])
    assert load_file(tmp_path / "best.safetensors")["1.weight"].equal(weights[1])
    assert load_file(tmp_path / "last.safetensors")["1.weight"].equal(weights[2])
    assert json.loads((tmp_path / "history.json").read_text())["best_epoch"] == 2


def test_held_out_scores_are_close_above_the_exact_ones(data, tmp_path):
    model = linear()
    best = train(model, data, out=tmp_path, **QUICK, held_out=100, augment="none", lr=1.0).best
    _, held = split(Tensors(*data), 100)
    x, y = held.inputs(torch.arange(100)), held.labels
    exact = float((exact_margins(model, x, y, 0.1) > 0).double().mean())
    assert best.clean_accuracy == (model(x).argmax(1) == y).double().mean()
    assert 0.1 < exact <= best.robust_accuracy <= exact + 0.03


@pytest.mark.parametrize("options", [{}, {"bfloat16": True}, {"trades": 6, "ema": 0.9, "std": 0.5}])
def test_a_run_stopped_within_an_epoch_ends_alike(data, tmp_path, monkeypatch, options):
    def interrupt(module, _):
        if module.training and module[2].num_batches_tracked == 6:
            raise KeyboardInterrupt

    settings = QUICK | options
    model = network()
    random = torch.get_rng_state()
    expected = train(model, data, out=tmp_path / "whole", **settings)
    assert torch.get_rng_state().equal(random)
    monkeypatch.setattr(session, "_SAVE_EVERY", -1)
    stopped, resumed = network(), network()
    stopped.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(stopped, data, out=tmp_path / "parts", **settings)
    steps = []
    resumed.register_forward_pre_hook(lambda module, _: steps.append(module.training))
    assert train(resumed, data, out=tmp_path / "parts", **settings) == expected
    assert sum(steps) == 2
    torch.testing.assert_close(resumed.state_dict(), model.state_dict(), atol=0, rtol=0)
    whole, parts = (tmp_path / name / "state.safetensors" for name in ("whole", "parts"))
    torch.testing.assert_close(load_file(parts), load_file(whole), atol=0, rtol=0)


def test_another_run_is_refused_by_name_and_nothing_is_lost(data, tmp_path):
    x, y = data
    train(network(), data, out=tmp_path, **QUICK)
    files = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    for model, samples, changes, complaint in [
        (network(), data, {"lr": 0.2}, r"lr was 0\.1 and is now 0\.2"),
        (network(), data, {"attack": pgd(step=1.0, steps=2)}, "attack's steps was 1 and is now 2"),
        (network(), data, {"std": 0.5}, r"std was None and is now \[0\.5\]"),
        (network(), (x.flip(3), y), {}, "the inputs differ"),
        (network(), (x, y.flip(0)), {}, "the labels differ"),
        (network(width=8), data, {}, "the model's layers differ"),
        (network(nn.Tanh), data, {}, "other outputs with the same weights"),
    ]:
        with pytest.raises(InputError, match=complaint):
            train(model, samples, out=tmp_path, **QUICK | changes)
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        train(network(), data, out=tmp_path, **QUICK)
    assert files == {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    for lost in ("state.safetensors", "best.safetensors"):
        (tmp_path / lost).unlink()
        with pytest.raises(InputError, match="holds trained weights"):
            train(network(), data, out=tmp_path, **QUICK)


def test_a_defence_that_spares_the_clean_samples_makes_another_model(data, tmp_path):
    def reject_other_levels(_, inputs, logits):
        return logits * torch.isin(inputs[0], data[0]).flatten(1).all(1, keepdim=True)

    train(linear(), data, out=tmp_path, **QUICK)
    model = linear()
    model.register_forward_hook(reject_other_levels)
    with pytest.raises(InputError, match="other outputs"):
        train(model, data, out=tmp_path, **QUICK)


def test_the_state_of_another_folder_is_refused(data, tmp_path):
    for name, labels in (("a", data[1]), ("b", data[1].flip(0))):
        train(linear(), (data[0], labels), out=tmp_path / name, **QUICK | {"epochs": 1})
    shutil.copy(tmp_path / "b" / "state.safetensors", tmp_path / "a")
    with pytest.raises(InputError, match="the labels differ"):
        train(linear(), data, out=tmp_path / "a", **QUICK | {"epochs": 1})


def zero_tail(path):
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))


def test_damaged_weights_are_named_and_written_anew(data, tmp_path):
    model = linear()
    train(model, data, out=tmp_path, **QUICK)
    for name in ("best.safetensors", "last.safetensors"):
        zero_tail(tmp_path / name)
        with pytest.raises(InputError, match=f"{name} is damaged.*repeat that command"):
            Checkpoint.read(tmp_path / name)
    train(linear(), data, out=tmp_path, **QUICK)
    assert load_file(tmp_path / "best.safetensors")["1.weight"].equal(model[1].weight)


@pytest.mark.parametrize("damage", [zero_tail, lambda path: path.write_bytes(b"cut")])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_damaged_state_is_named_and_replaces_no_weights(data, tmp_path, version, damage):
    if version == 3:
        train(linear(), data, out=tmp_path, **QUICK)
    else:
        shutil.copytree(Path(__file__).with_name(f"format_{version}"), tmp_path, dirs_exist_ok=True)
    damage(tmp_path / "state.safetensors")
    files = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(InputError, match=r"state\.safetensors is damaged"):
        train(linear(), data, out=tmp_path, **QUICK)
    assert files == {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_an_earlier_release_goes_on(data, tmp_path, version):
    """Each was stopped after the first of its two epochs."""
    expected = train(linear(), data, out=tmp_path / "whole", **QUICK)
    out = shutil.copytree(Path(__file__).with_name(f"format_{version}"), tmp_path / "old")
    for option in ("trades", "ema"):
        with pytest.raises(InputError, match=f"{option} was None and is now"):
            train(linear(), data, out=out, **QUICK | {option: 0.5})
    history = train(linear(), data, out=out, **QUICK)
    assert history.epochs[1].loss == pytest.approx(expected.epochs[1].loss, rel=1e-3)
    assert train(linear(), data, out=out, **QUICK) == history
    manifest = out / "training.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade jostle"):
        train(linear(), data, out=out, **QUICK)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"eps": 8}, "did you mean 8/255"),
        ({"eps": "8/255"}, "eps must be one number"),
        ({"batch_size": 290}, "too few to hold out 30"),
        ({"batch_size": 1}, "at least 2"),
        ({"augment": "mixup"}, "augment must be one of"),
        ({"trades": True}, "such as 6"),
        ({"trades": -1}, "trades must be"),
        ({"trades": 6, "attack": APGD()}, "TRADES ignores the labels"),
        ({"ema": 1}, "between 0 and 1"),
        ({"epochs": 0}, "epochs must be"),
        ({"bounds": (0, 0.5)}, "outside the bounds"),
        ({"lr": 1e30}, "lower lr"),
    ],
)
def test_bad_settings_are_named(data, tmp_path, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        train(network(), data, out=tmp_path, **QUICK | changes)
    assert not list(tmp_path.glob("*.safetensors"))


def test_bad_models_and_folders_are_named(data, tmp_path):
    with pytest.raises(InputError, match="nothing to train"):
        train(network().requires_grad_(False), data, out=tmp_path, **QUICK)
    with pytest.raises(InputError, match="has 10 classes"):
        train(network(), (data[0], data[1] + 1), out=tmp_path, **QUICK)
    with pytest.raises(InputError, match="further ones"):
        train(network(), ((data[0], data[0] > 0), data[1]), out=tmp_path, **QUICK)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not a training run"):
        train(network(), data, out=tmp_path, **QUICK)


def test_each_epoch_takes_the_other_samples_once_in_a_new_order():
    trained_on, held = split(Tensors(torch.rand(50, 2), torch.arange(50)), 10)
    recipe = Recipe(attack=pgd(), eps=0, batch_size=8, augment="none")
    epochs = (rest_of_epoch(trained_on, recipe, Ranks(), step) for step in (0, 5))
    first, second = (torch.cat([y for _, y in batches]).tolist() for batches in epochs)
    assert sorted(first + held.labels.tolist()) == list(range(50))
    assert sorted(first) == sorted(second)
    assert first != second


@pytest.mark.parametrize(("augment", "variants"), [("none", 1), ("crop", 15), ("crop-flip", 30)])
def test_augmentation_gives_every_padded_crop(augment, variants):
    image = torch.rand(1, 3, 8, 16)
    padded = pad(image, (2, 2, 1, 1), mode="replicate")[0]
    crops = [padded[:, top : top + 8, left : left + 16] for top in range(3) for left in range(5)]
    allowed = {"none": [image[0]], "crop": crops, "crop-flip": crops + [c.flip(2) for c in crops]}
    found = augmented(image.expand(400, -1, -1, -1), augment, Streams.of(0, torch.arange(400)))
    assert len(found.unique(dim=0)) == variants
    assert found.unique(dim=0).equal(torch.stack(allowed[augment]).unique(dim=0))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("small_cnn", 214_966),
        ("cnn", 1_148_874),
        ("resnet", 2_777_674),
        ("wide_resnet", 17_116_634),
    ],
)
def test_the_architectures_keep_their_size(name, parameters):
    assert sum(p.numel() for p in getattr(training, name)().parameters()) == parameters
    assert getattr(training, name)(7, 1)(torch.rand(2, 1, 12, 12)).shape == (2, 7)


def test_a_model_whose_outputs_are_nan_is_never_kept_as_the_best(data, tmp_path):
    class FailsInEval(nn.ReLU):
        def forward(self, x):
            return x if self.training or torch.is_grad_enabled() else x * torch.nan

    with pytest.raises(InputError, match="NaN for clean input"):
        train(network(FailsInEval), data, out=tmp_path, **QUICK)
    assert not (tmp_path / "best.safetensors").exists()


def test_a_model_that_gives_one_answer_is_named_and_saved(tmp_path):
    """The classes lie 0.2 apart, so at a radius of 0.3 the commoner class is the best answer."""
    y = (torch.arange(200) % 4 == 0).long()
    data = (0.4 + 0.2 * y[:, None]).expand(-1, 4), y
    torch.manual_seed(0)
    model, settings = nn.Linear(4, 2), QUICK | {"epochs": 4, "batch_size": 16, "lr": 0.5}
    for _ in range(2):  # the second call finds the run finished
        with pytest.warns(UserWarning, match="one-answer.*raise it in stages"):
            history = train(model, data, out=tmp_path / "wide", **settings | {"eps": 0.3})
        assert history.gives_one_answer
    assert not model(data[0]).argmax(1).any()
    assert load_file(tmp_path / "wide" / "best.safetensors")["weight"].equal(model.weight)
    assert json.loads((tmp_path / "wide" / "history.json").read_text())["gives_one_answer"]
    assert not train(model, data, out=tmp_path / "near", **settings | {"eps": 0.02}).warnings


def test_a_good_model_of_a_rare_class_is_not_said_to_give_one_answer(tmp_path):
    y = (torch.arange(1500) % 100 == 0).long()
    model = nn.Linear(1, 2)
    model.load_state_dict({"weight": torch.tensor([[0.0], [20]]), "bias": torch.tensor([10.0, 0])})
    settings = QUICK | {"epochs": 1, "batch_size": 512}
    assert not train(model, (y[:, None].float(), y), out=tmp_path, **settings).gives_one_answer
