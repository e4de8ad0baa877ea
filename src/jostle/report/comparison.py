"""Runs on the same data, side by side."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from jostle.errors import InputError
from jostle.report import wording
from jostle.results.result import CAVEAT, FORMAT_VERSION, Result
from jostle.results.statistics import mcnemar_p_value, wilson_interval
from jostle.runs.folder import RunFolder
from jostle.runs.identity import same_model

_THREAT_SETTINGS = ("norm", "bounds", "eight_bit")

_MEANINGS = {  # by (same model, same threat)
    (True, True): "The runs share one model and one threat, so the worst case is the tightest "
    "upper bound on its robust accuracy.",
    (True, False): "The threats differ, so the worst case is the model's accuracy against an "
    "attacker who may choose any one of them for each sample.",
    (False, True): "The models differ, so the worst case is the share of samples on which all of "
    "them stand. It is not the robust accuracy of any one model, nor of their ensemble.",
    (False, False): "The models and the threats differ, so a gap may come from either. The worst "
    "case is the share of samples that stand in every run, and describes no single model.",
}


@dataclass(frozen=True)
class Run:
    path: Path
    result: Result


@dataclass(frozen=True)
class Pair:
    """Two runs by position, the samples that stand in only one, and McNemar's exact test."""

    first: int
    second: int
    only_first: int
    only_second: int
    p_value: float


@dataclass(frozen=True)
class Comparison:
    runs: tuple[Run, ...]
    pairs: tuple[Pair, ...]
    standing: int
    """How many samples stand in every run."""
    same_model: bool
    same_threat: bool

    @property
    def count(self) -> int:
        return self.runs[0].result.count

    @property
    def worst_case(self) -> float:
        return self.standing / self.count

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.standing, self.count)

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.same_model, self.same_threat]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for `json.dumps`."""
        return {
            "format_version": FORMAT_VERSION,
            "count": self.count,
            "same_model": self.same_model,
            "same_threat": self.same_threat,
            "complete": all(run.result.complete for run in self.runs),
            "reliable": all(run.result.reliable for run in self.runs),
            "runs": [_summary(run) for run in self.runs],
            "pairs": [asdict(pair) for pair in self.pairs],
            "worst_case": {
                "robust_accuracy": self.worst_case,
                "interval": list(self.interval),
                "standing": self.standing,
                "meaning": self.meaning,
            },
            "note": CAVEAT,
        }


def compare(runs: Sequence[Path]) -> Comparison:
    """Read run folders, and test each pair on the samples where the two disagree."""
    if len(runs) < 2:
        raise InputError(f"A comparison needs at least two run folders; got {len(runs)}.")
    first, *others = folders = [RunFolder(path) for path in runs]
    for other in others:
        _require_same_data(first, other)
    loaded = tuple(Run(folder.path, folder.load_result()) for folder in folders)
    stands = torch.stack([run.result.survivors for run in loaded])
    return Comparison(
        runs=loaded,
        pairs=tuple(_pair(stands, *both) for both in combinations(range(len(loaded)), 2)),
        standing=int(stands.all(0).sum()),
        same_model=all(
            same_model(first.manifest()["model"], other.manifest()["model"]) for other in others
        ),
        same_threat=all(_same_threat(first, other) for other in others),
    )


def _pair(stands: torch.Tensor, first: int, second: int) -> Pair:
    only_first = int((stands[first] & ~stands[second]).sum())
    only_second = int((stands[second] & ~stands[first]).sum())
    return Pair(first, second, only_first, only_second, mcnemar_p_value(only_first, only_second))


def _summary(run: Run) -> dict[str, Any]:
    about = {"path": str(run.path), "threat": wording.threat(run.result.settings)}
    return about | run.result.to_dict()


def _require_same_data(first: RunFolder, second: RunFolder) -> None:
    one, other = first.manifest()["data"], second.manifest()["data"]
    if one["shape"][0] != other["shape"][0]:
        difference = f"{one['shape'][0]} samples against {other['shape'][0]}"
    elif one["shape"] != other["shape"]:
        difference = f"inputs of shape {one['shape'][1:]} against {other['shape'][1:]}"
    elif parts := [part for part in ("inputs", "labels") if one[part] != other[part]]:
        difference = f"other {' and '.join(parts)}"
    else:
        return
    raise InputError(
        f"{first.path} and {second.path} were run on different data ({difference}), so their "
        "samples cannot be paired. Evaluate both with the same data, limit and resizing."
    )


def _same_threat(first: RunFolder, second: RunFolder) -> bool:
    one, other = first.manifest()["settings"], second.manifest()["settings"]
    ours, theirs = first.threat(), second.threat()
    return (
        all(one[name] == other[name] for name in _THREAT_SETTINGS)
        and ours.keys() == theirs.keys()
        # In float32, so that 8/255 is one radius however it was given.
        and all(ours[name].float().equal(theirs[name].float()) for name in ours)
    )
