"""Models whose right verdicts are on record: from AutoAttack, or from a complete verifier."""

import json
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.masking import with_relus

SPELLINGS = {
    "traced": torch.jit.trace,
    "exported": lambda model, x: torch.export.export(
        model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    ).module(),
    "clamp_min": lambda model, _: with_relus(lambda z: z.clamp_min(0))(model),
    "masked": lambda model, _: with_relus(lambda z: z * (z > 0))(model),
}

# Sets in models/competition, by the name of their files. The suffix sets them apart from records.
PROVEN = {f"mnist_fc{depth}_proven": f"mnist_fc{depth}" for depth in (2, 4, 6)} | {
    "madry_tiny": "madry_tiny",
    "bnn48": "bnn48",
}


def module_in(folder: Path, name: str) -> ModuleType:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return import_module(name)


def _competitor(folder: Path, name: str) -> nn.Module:
    networks = module_in(folder, "networks")
    if name.startswith("mnist_fc"):
        return networks.mnist_fc(int(name.removeprefix("mnist_fc")))
    return getattr(networks, name)()


@dataclass(frozen=True)
class Recorded:
    """`record` has the `survivors` as a string of 0 and 1, and may have what they cost.

    That of a proven set also has the `verdicts`: sat (breakable), unsat (safe) or unknown.
    """

    model: nn.Module
    x: Tensor
    y: Tensor
    threat: dict
    record: dict

    @classmethod
    def in_reference(cls, root: Path, name: str) -> "Recorded":
        """`name` may end in + and a spelling.

        `root` holds autoattack/NAME.json, models/zoo.py, models/published with nets.py and
        NAME_instances.npz, and models/competition with networks.py, NAME_instances.npz and
        NAME_autoattack.json.
        """
        published, competition = root / "models" / "published", root / "models" / "competition"
        zoo, nets = module_in(root / "models", "zoo"), module_in(published, "nets")
        name, _, spelling = name.partition("+")
        if name in PROVEN:
            instances = competition / f"{PROVEN[name]}_instances.npz"
            return cls._proven(_competitor(competition, PROVEN[name]), np.load(instances))
        if (instances := published / f"{name}_instances.npz").exists():
            return cls._proven(getattr(nets, name)(), np.load(instances))
        path = competition / f"{name}_autoattack.json"
        competed = path.exists()
        record = json.loads(
            (path if competed else root / "autoattack" / f"{name}.json").read_text()
        )
        record.pop("cpu_seconds", None)  # of another machine
        if competed:
            model, about = _competitor(competition, name), {"data": "mnist_test", "norm": "Linf"}
        elif hasattr(nets, record["model"]):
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
            x = (x.movedim(-1, 1) if x.shape[-1] in (1, 3) else x).contiguous() / 255
        by_feature = "eps" not in instances
        eps = (instances["hi_unit"] - instances["lo_unit"]) / 2 if by_feature else instances["eps"]
        verdicts = instances["verdict"].tolist()
        flags = "".join("0" if verdict == "sat" else "1" for verdict in verdicts)
        threat = {"eps": torch.from_numpy(eps).double(), "norm": "Linf"}
        return cls(model, x.float(), y.long(), threat, {"survivors": flags, "verdicts": verdicts})
