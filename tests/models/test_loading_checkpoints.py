"""Checkpoints as training scripts save them, and as downloads spoil them."""

import argparse
import os
from copy import deepcopy

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from jostle.errors import InputError
from jostle.loading.checkpoints import Checkpoint


def network(classes=2):
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, classes))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load(path, model):
    Checkpoint.read(path).load_into(model)
    return model.state_dict()


SAVERS = {
    "plain": torch.save,
    "safetensors": safetensors.torch.save_file,
    "legacy": lambda s, p: torch.save(s, p, _use_new_zipfile_serialization=False),
    "parallel": lambda s, p: torch.save({"net": prefixed("module.", s), "epoch": 3}, p),
    "compiled": lambda s, p: torch.save(prefixed("_orig_mod.module.", s), p),
    "lightning": lambda s, p: torch.save({"state_dict": prefixed("model.", s)}, p),
    "beside a copy": lambda s, p: torch.save(
        {"model": prefixed("module.model.", s) | prefixed("module.attacker.model.", deepcopy(s))}, p
    ),
    "unusual key": lambda s, p: torch.save({"last": s}, p),
    "training script": lambda s, p: torch.save(
        {
            "model_state_dict": s,
            "criterion": {"weight": torch.ones(2)},
            "optimizer": torch.optim.SGD(network().parameters()).state_dict(),
            "args": argparse.Namespace(lr=0.1),
            "best": np.float64(0.9),
        },
        p,
    ),
}


@pytest.mark.filterwarnings("error", "ignore:.*criterion.weight")
@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_usual_forms_load_whatever_their_suffix(tmp_path, save):
    name = "w.pt" if save is SAVERS["safetensors"] else "w.safetensors"
    state = network().state_dict()
    save(state, tmp_path / name)
    torch.testing.assert_close(load(tmp_path / name, network()), state, rtol=0, atol=0)


def test_the_one_subtree_that_fits_is_loaded_and_the_rest_is_named(tmp_path):
    state = network().state_dict()
    others = prefixed("module.teacher.", network(5).state_dict())
    others |= {"module.normalizer.new_mean": torch.ones(3)}
    torch.save(others | prefixed("module.model.", state), tmp_path / "w")
    with pytest.warns(UserWarning, match=r"unused-weights.*normalizer\.new_mean.*--mean"):
        torch.testing.assert_close(load(tmp_path / "w", network()), state, rtol=0, atol=0)


def test_a_lazy_model_takes_its_shapes_from_the_file(tmp_path):
    torch.save(nn.Linear(4, 2).state_dict(), tmp_path / "w")
    assert load(tmp_path / "w", nn.LazyLinear(2))["weight"].shape == (2, 4)


def test_a_wrapped_model_takes_plain_weights(tmp_path):
    state = network().state_dict()
    torch.save(state, tmp_path / "w")
    wrapper = nn.ModuleDict({"module": network()})
    assert load(tmp_path / "w", wrapper)["module.0.weight"].equal(state["0.weight"])


def test_tied_weights_saved_once_load(tmp_path):
    saved, fresh = (nn.Sequential(*[nn.Linear(2, 2)] * 2) for _ in range(2))
    safetensors.torch.save_model(saved, tmp_path / "w")
    assert load(tmp_path / "w", fresh)["1.weight"].equal(saved[0].weight)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (network(5).state_dict(), r"size mismatch for 2\.weight"),
        (network()[:2].state_dict(), r"2 missing \(2\.bias, 2\.weight\)"),
        ({**network().state_dict(), "extra": torch.ones(1)}, r"1 unexpected \(extra\)"),
        ({"last": network().state_dict(), "best": network().state_dict()}, "best, last"),
        ({"model": network().state_dict(), "model_ema": network().state_dict()}, "several"),
        (
            prefixed("module.model.", network().state_dict())
            | prefixed("module.attacker.model.", network().state_dict()),
            r"equally well: module\.attacker\.model, module\.model\.",
        ),
        (network().state_dict() | prefixed("ema.", network().state_dict()), "ema, no prefix"),
        (network().state_dict() | prefixed("module.", network().state_dict()), "unexpected"),
        ([1, 2], "no state dict"),
        (network(), "runs no code"),
    ],
)
def test_other_content_is_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "w")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "w", network())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n<!DOCTYPE html><title>Quota exceeded", "<!DOCTYPE html>.*Download it again"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"", "truncated"),
        (b"Not found", "no file of tensors.*Not found"),
    ],
)
def test_failed_downloads_are_named(tmp_path, content, message):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Checkpoint.read(tmp_path / "w")


@pytest.mark.parametrize("form", ["plain", "safetensors", "legacy"])
def test_truncated_files_are_named(tmp_path, form):
    SAVERS[form](network().state_dict(), tmp_path / "w")
    os.truncate(tmp_path / "w", (tmp_path / "w").stat().st_size - 30)
    with pytest.raises(InputError, match="truncated"):
        Checkpoint.read(tmp_path / "w")


def test_code_in_a_checkpoint_does_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesFolder()}, tmp_path / "w")
    with pytest.raises(InputError, match="runs no code"):
        Checkpoint.read(tmp_path / "w")
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*torch.jit")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(nn.Linear(1, 1), torch.ones(1)).save(tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"runs no code.*function that --model names"):
        Checkpoint.read(tmp_path / "w.pt")


def test_an_exported_program_is_refused(tmp_path):
    torch.export.save(torch.export.export(nn.Linear(1, 1), (torch.ones(1),)), tmp_path / "w.pt2")
    with pytest.raises(InputError, match="function that --model names"):
        Checkpoint.read(tmp_path / "w.pt2")
