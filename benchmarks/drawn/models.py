"""A drawn model with its samples and its reference, made once and then kept in a folder."""

import json
import time
from dataclasses import asdict
from pathlib import Path

import pyautoattack
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from benchmarks.case import Case, Metered
from benchmarks.drawn.data import make_data
from benchmarks.drawn.draw import Draw
from benchmarks.drawn.networks import build_network
from benchmarks.drawn.training import choose_radius, train

RESTARTS = 5  # of APGD-CE, where APGD-T has too few classes


def drawn(seed: int, folder: Path) -> tuple[Draw, Case, dict]:
    """The record has the reference's `survivors` as a string of 0 and 1, and what they cost."""
    draw, path = Draw.of(seed), folder / f"{seed}.safetensors"
    if not path.exists() or _read(path)[1]["draw"] != asdict(draw):
        with torch.random.fork_rng(devices=[]):
            _make(draw, path)
    tensors, record = _read(path)
    x, y = tensors.pop("x"), tensors.pop("y")
    model = build_network(draw, *x.shape[2:])
    model.load_state_dict(tensors)
    model.eval().requires_grad_(False)
    return draw, Case(model, x, y, record["eps"], draw.norm, start=0), record


def _make(draw: Draw, path: Path) -> None:
    torch.manual_seed(draw.seed)
    training, (x, y) = make_data(draw)
    model = build_network(draw, *x.shape[2:])
    train(model, *training, draw)
    eps = choose_radius(model, x[-100:], y[-100:], draw)
    case = Case(model, x, y, eps, draw.norm, start=0).first(draw.samples)
    record = {"draw": asdict(draw), "eps": eps} | _reference(case, draw.classes)
    tensors = model.state_dict() | {"x": case.x, "y": case.y}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    save_file(
        {k: v.contiguous() for k, v in tensors.items()}, draft, {"record": json.dumps(record)}
    )
    draft.replace(path)


def _reference(case: Case, classes: int) -> dict:
    model, began = Metered(case.model), time.process_time()
    adversary = pyautoattack.AutoAttack(model, seed=0, device="cpu", **case.threat)
    adversary.attacks_to_run = ["apgd-ce", "apgd-t"] if classes >= 4 else ["apgd-ce"]
    adversary.apgd.n_restarts = adversary.apgd.n_restarts if classes >= 4 else RESTARTS
    targeted = adversary.apgd_targeted
    targeted.n_target_classes = min(targeted.n_target_classes, classes - 1)
    examples, _ = adversary.run_standard_evaluation(case.x, case.y, batch_size=len(case.x))
    return {
        "survivors": "".join(str(int(flag)) for flag in case.survivors(examples)),
        "forward": model.forwards,
        "backward": model.backwards,
        "cpu_seconds": time.process_time() - began,
    }


def _read(path: Path) -> tuple[dict[str, Tensor], dict]:
    with safe_open(path, "pt") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, json.loads(
            file.metadata()["record"]
        )
