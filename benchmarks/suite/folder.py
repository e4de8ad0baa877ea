"""A built suite: the test samples, and weights and a record for each kind."""

import json
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

from benchmarks.suite.kinds import KINDS

SETTINGS = "settings.json"
SAMPLES = "samples.safetensors"


def weights_path(folder: Path, kind: str) -> Path:
    return folder / f"{kind}.safetensors"


def record_path(folder: Path, kind: str) -> Path:
    return folder / f"{kind}.json"


def read_settings(folder: Path) -> dict:
    return json.loads((folder / SETTINGS).read_bytes())


def load_samples(folder: Path) -> tuple[Tensor, Tensor]:
    samples = load_file(folder / SAMPLES)
    return samples["x"], samples["y"]


def load_model(folder: Path, kind: str) -> nn.Module:
    settings = read_settings(folder)
    model = KINDS[kind].build(tuple(settings["shape"]), settings["classes"])
    model.load_state_dict(load_file(weights_path(folder, kind)))
    return KINDS[kind].deploy(model.requires_grad_(False))


def load(folder: str | Path, kind: str) -> tuple[nn.Module, tuple[Tensor, Tensor], dict, dict]:
    """The model, its samples, the threat as keyword arguments, and AutoAttack's record."""
    folder = Path(folder)
    record = json.loads(record_path(folder, kind).read_bytes())
    threat = {"eps": record["eps"], "norm": record["norm"]}
    return load_model(folder, kind), load_samples(folder), threat, record
