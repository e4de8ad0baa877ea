"""Models whose right verdicts are on record: from AutoAttack, or from a complete verifier."""

import json
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.masking import with_relus
from benchmarks.suite import folder

SPELLINGS = {
    "traced": torch.jit.trace,
    "exported": lambda model, x: torch.export.export(
        model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    ).module(),
    "clamp_min": lambda model, _: with_relus(lambda z: z.clamp_min(0))(model),
    "masked": lambda model, _: with_relus(lambda z: z * (z > 0))(model),
}


@dataclass(frozen=True)
class Recorded:
    """`record` has the `survivors` as a string of 0 and 1, and may have what they cost."""

    model: nn.Module
    x: Tensor
    y: Tensor
    threat: dict
    record: dict

    @classmethod
    def in_suite(cls, suite: Path, kind: str) -> "Recorded":
        model, data, threat, record = folder.load(suite, kind)
        return cls(model, *data, threat, record)

    @classmethod
    def in_reference(cls, root: Path, name: str) -> "Recorded":
        """`name` may end in + and a spelling.

        `root` holds autoattack/NAME.json, models/zoo.py, and models/published with nets.py and
        NAME_instances.npz.
        """
        sys.path += [str(root / "models"), str(root / "models" / "published")]
        zoo, nets = import_module("zoo"), import_module("nets")
        name, _, spelling = name.partition("+")
        if (instances := root / "models" / "published" / f"{name}_instances.npz").exists():
            return cls._proven(getattr(nets, name)(), np.load(instances))
        record = json.loads((root / "autoattack" / f"{name}.json").read_text())
        record.pop("cpu_seconds", None)  # of another machine
        if hasattr(nets, record["model"]):
            model, about = (
                getattr(nets, record["model"])(),
                {"data": "cifar10_test", "norm": "Linf"},
            )
        else:
            model, about = zoo.model(record["model"]), zoo.info(record["model"])
        data = zoo.data(about["data"], record["start"] + record["count"])
        x, y = (column[record["start"] :] for column in data)
        threat = {key: (about | record)[key] for key in ("eps", "norm")}
        return cls(SPELLINGS[spelling](model, x[:4]) if spelling else model, x, y, threat, record)

    @classmethod
    def _proven(cls, model: nn.Module, instances: dict) -> "Recorded":
        x, y = (torch.from_numpy(instances[key]) for key in "xy")
        if x.dtype == torch.uint8:
            x = (x.movedim(-1, 1) if x.shape[-1] == 3 else x).contiguous() / 255
        by_feature = "eps" not in instances
        eps = (instances["hi_unit"] - instances["lo_unit"]) / 2 if by_feature else instances["eps"]
        flags = "".join("0" if verdict == "sat" else "1" for verdict in instances["verdict"])
        threat = {"eps": torch.from_numpy(eps).double(), "norm": "Linf"}
        return cls(model, x.float(), y.long(), threat, {"survivors": flags})
