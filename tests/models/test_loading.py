"""Models from the user's own code, and their normalisation."""

import sys

import pytest
import torch
from torch import nn
from torchvision.transforms.functional import normalize

from jostle.data.samples import Tensors
from jostle.errors import InputError
from jostle.loading import load_model
from jostle.models.normalized import Normalized
from jostle.models.opening import open_model

CODE = """
from dataclasses import dataclass
from torch import nn
from sibling_of_model import WIDTH

@dataclass
class Settings:
    width: "int" = WIDTH

def build(): return nn.Linear(Settings().width, 2)
def function(): return lambda x: 2 * x
def pair(): return build(), None
def needy(depth): return build()
built = build()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code" / "sibling_of_model.py").write_text("WIDTH = 5")
    for name in ("own_net.py", "json.py"):
        (tmp_path / "my code" / name).write_text(CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "my code"
    for name in ("own_net", "sibling_of_model"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["build", "built"])
def test_a_file_imports_its_siblings(folder, name):
    loaded = load_model(f"my code/own_net.py:{name}")
    assert loaded.model.in_features == 5
    assert not callable(loaded)
    assert (loaded.prepare, loaded.class_names, loaded.synsets) == (None, None, None)


def test_a_file_replaces_no_module_of_its_name(folder):
    before = sys.modules["json"]
    assert load_model(f"{folder}/json.py:build").model.in_features == 5
    assert sys.modules["json"] is before


def test_a_module_is_found_in_the_current_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert load_model("own_net:function").model(3) == 6


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("resnet18", "timm:resnet18"),
        ("weights.pt", "--checkpoint"),
        ("timm:", "does not name a model"),
        ("tim:resnet18", "Cannot import tim"),
        ("absent.py:build", "no file"),
        ("my code/own_net.py:absent", "has no 'absent'"),
        ("my code/own_net.py:needy", "without arguments.*depth"),
        ("my code/own_net.py:pair", "returned a tuple"),
    ],
)
def test_bad_specs_name_their_cause(folder, spec, message):
    with pytest.raises(InputError, match=message):
        load_model(spec)


def test_a_checkpoint_goes_into_a_module_only(folder):
    trained = nn.Linear(5, 2)
    torch.save(trained.state_dict(), "w.pt")
    assert load_model("my code/own_net.py:build", "w.pt").model.weight.equal(trained.weight)
    with pytest.raises(InputError, match="plain function"):
        load_model("my code/own_net.py:function", "w.pt")


def test_normalized_agrees_with_torchvision():
    x, mean, std = torch.rand(2, 3, 4, 4), (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
    assert Normalized(lambda x: x, mean, std)(x).equal(normalize(x, mean, std))
    assert Normalized(nn.Identity(), 1, [2.0, 4.0])(torch.full((1, 2), 9.0)).tolist() == [[4, 2]]


@pytest.mark.parametrize("training", [False, True])
def test_normalized_keeps_the_models_type_and_modes(training):
    inner = nn.Sequential(nn.Linear(3, 2), nn.Dropout(), nn.Dropout()).double().train(training)
    inner[2].eval()
    with open_model(Normalized(inner, 0.5, 0.2), Tensors(torch.rand(1, 3), [0])) as classifier:
        assert classifier.dtype == torch.float64
        assert classifier.traits.was_training == training
    assert [part.training for part in inner] == [training, training, False]


def test_normalized_has_gradients_after_a_call_in_inference_mode():
    model = Normalized(nn.Identity(), 0, 0.5)
    with torch.inference_mode():
        model(torch.ones(1, 1))
    x = torch.ones(1, 1, requires_grad=True)
    assert torch.autograd.grad(model(x).sum(), x)[0] == 2


@pytest.mark.parametrize(
    ("mean", "std", "message"),
    [(0, 0, "above 0"), ("a", 1, "finite"), (0, float("nan"), "finite"), ((0, 0, 0), 1, "1 chan")],
)
def test_normalized_checks_its_arguments(mean, std, message):
    with pytest.raises(InputError, match=message):
        Normalized(nn.Identity(), mean, std)(torch.rand(2, 1, 4, 4))
