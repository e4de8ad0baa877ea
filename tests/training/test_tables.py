"""A model that was trained on a table knows its columns and its classes by name."""

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import jostle
from jostle.loading import load_model
from jostle.training import Adversary, fast_fgsm, train
from jostle.transfer import Adapted, measure

SETTINGS = {"eps": 0.05, "attack": fast_fgsm(), "epochs": 3, "batch_size": 16, "lr": 1.0}
SICK = torch.arange(80) % 2
TABLE = pd.DataFrame({"fever": 0.1 + 0.8 * SICK.numpy(), "sleep": 0.9 - 0.8 * SICK.numpy()})
TABLE = TABLE.astype("float32")
SWAPPED = TABLE[["sleep", "fever"]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(2, 2)")
    torch.manual_seed(0)
    model = nn.Linear(2, 2)
    labels = pd.Categorical.from_codes(SICK.numpy(), ["well", "sick"], ordered=True)
    train(model, (TABLE, pd.Series(labels)), out=folder / "run", **SETTINGS)
    return model, folder


@pytest.mark.parametrize("file", ["best.safetensors", "last.safetensors"])
def test_the_names_survive_in_the_weights(trained, file):
    model, folder = trained
    loaded = load_model(f"{folder}/net.py:build", folder / "run" / file)
    assert loaded.class_names == ["well", "sick"]
    assert load_file(folder / "run" / file).keys() == model.state_dict().keys()
    for one in (model, loaded.model):
        assert list(one.feature_names_in_) == ["fever", "sleep"]
        assert jostle.evaluate(one, (SWAPPED, SICK), eps=0.05, effort="quick").clean_accuracy == 1


def test_validation_and_transfer_read_columns_by_name(trained):
    model, _ = trained
    assert Adversary(fast_fgsm(), eps=0.05).validate(model, SWAPPED, SICK) == 1
    models = {"named": model, "wrapped": Adapted(model, std=1.0), "nameless": lambda x: model(x)}
    matrix = measure(models, (SWAPPED, SICK), eps=0.05)
    assert [float(right.double().mean()) for right in matrix.correct.values()] == [1, 1, 0]


def test_further_training_reads_columns_by_name(trained, tmp_path):
    spec, best = f"{trained[1]}/net.py:build", trained[1] / "run" / "best.safetensors"
    first, second = (load_model(spec, best).model for _ in range(2))
    for name, model, table in (("a", first, TABLE), ("b", second, SWAPPED)):
        train(model, (table, SICK), out=tmp_path / name, **SETTINGS | {"epochs": 1})
    assert first.weight.equal(second.weight)


def test_a_later_call_neither_drops_nor_changes_the_names(trained):
    out, model = trained[1] / "run", nn.Linear(2, 2)
    with pytest.raises(jostle.InputError, match="the names of the columns differ"):
        train(model, (TABLE.set_axis(["sleep", "fever"], axis=1), SICK), out=out, **SETTINGS)
    train(model, (TABLE.to_numpy(), SICK), out=out, **SETTINGS)
    assert list(model.feature_names_in_) == ["fever", "sleep"]


@pytest.mark.parametrize("options", [{}, {"trades": 6}, {"norm": "L2"}])
def test_a_boolean_column_stays_true_or_false(tmp_path, options):
    table, model, seen = TABLE.assign(smokes=SICK.numpy() == 1), nn.Linear(3, 2), []
    model.register_forward_pre_hook(lambda m, inputs: seen.extend(inputs if m.training else ()))
    train(model, (table, SICK), out=tmp_path, **SETTINGS | options | {"epochs": 1})
    trained_on = torch.cat(seen).detach()
    assert trained_on[:, 2].unique().tolist() == [0, 1]
    assert len(trained_on[:, 0].unique()) > 2


def test_held_out_scores_leave_a_boolean_column_whole(tmp_path):
    """The model reads only that column, and errs as soon as it moves by 0.01."""
    table, model = pd.DataFrame({"age": 0.5, "smokes": SICK.numpy() == 1}), nn.Linear(2, 2)
    weights = {"weight": torch.tensor([[0.0, 0], [0, 100]]), "bias": torch.tensor([1.0, 0])}
    model.load_state_dict(weights)
    assert Adversary(fast_fgsm(), eps=0.05).validate(model, table, SICK) == 1
    history = train(model, (table, SICK), out=tmp_path, **SETTINGS | {"epochs": 1, "lr": 1e-6})
    assert history.best.robust_accuracy == 1
