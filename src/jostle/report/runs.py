"""A result among others: what two must share to be compared, and what to call their models."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath

import torch

from jostle.report.folders import short_path
from jostle.results.measurement import Measurement
from jostle.runs import identity

_THREAT_SETTINGS = ("norm", "bounds", "eight_bit", "patch", "integer")


class Run:
    """A result, and the `name` that the user gave to its model.

    Attributes:
        goal: Equal for runs in which the same outputs count as the attacker's success.
        threat: Equal for runs in which the attacker may make the same changes.
        kind_of_threat: Equal for runs whose threats differ at most in their one radius.
        test: The goal and the threat.
    """

    def __init__(self, result: Measurement, name: str | None = None) -> None:
        settings, place = result.settings, result._origin.place
        self.result, self.name, self.manifest = result, name, result._origin.manifest
        self.path = place if isinstance(place, Path) else None
        self.folder_name = self.path.absolute().name if self.path else ""
        # Values for each sample or feature are known by their fingerprints, or equal no others.
        fingerprints = dict(self.manifest.get("threat", {"unknown": str(self.path)}))
        targets, own_targets = settings.get("targets"), fingerprints.pop("targets", None)
        targets = own_targets if isinstance(targets, str) else targets
        eps, own_eps = settings["eps"], fingerprints.pop("eps", None)
        # In float32, so that 8/255 is one radius however it was given.
        eps = own_eps if isinstance(eps, str) else eps and float(torch.tensor(eps).float())
        self.goal = targets, sorted(settings.get("reject", ())), settings.get("criterion")
        self.kind_of_threat = [settings.get(name) for name in _THREAT_SETTINGS], fingerprints
        self.threat = self.kind_of_threat, eps
        self.test = self.goal, self.threat


def same_model(one: Run, other: Run) -> bool:
    """Whether two runs are of one model on the same samples, and may be merged.

    Equal weights are not enough, since a defence can change without them.
    """
    if one.name != other.name or data_difference(one, other):
        return False
    first, second = one.manifest["model"], other.manifest["model"]
    if first is None or second is None:
        return one.result is other.result
    same_answers = one.result.predictions.equal(other.result.predictions)
    return same_answers and identity.same_model(first, second)


def data_difference(one: Run, other: Run) -> str | None:
    """How the samples of two runs differ, in words."""
    first, second = one.manifest["data"], other.manifest["data"]
    if first["shape"][0] != second["shape"][0]:
        return f"{first['shape'][0]} samples against {second['shape'][0]}"
    if first["shape"] != second["shape"]:
        return f"inputs of shape {first['shape'][1:]} against {second['shape'][1:]}"
    parts = [part for part in first | second if first.get(part) != second.get(part)]
    return f"other {' and '.join(parts)}" if parts else None


def by_model(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """Group runs by their model and samples, and give each group a name of its own."""
    models = grouped(runs, same_model)
    firsts = [model[0] for model in models]
    names = [run.name or name for run, name in zip(firsts, _default_names(firsts), strict=True)]
    return list(zip(numbered(names), models, strict=True))


def by_test(runs: Iterable[Run]) -> list[list[Run]]:
    return grouped(runs, lambda one, other: one.test == other.test)


def grouped(runs: Iterable[Run], alike: Callable[[Run, Run], bool]) -> list[list[Run]]:
    """Sort runs into groups, which come in the order of their first members."""
    groups: list[list[Run]] = []
    for run in runs:
        if group := next((group for group in groups if alike(group[0], run)), None):
            group.append(run)
        else:
            groups.append([run])
    return groups


def numbered(names: Iterable[str]) -> list[str]:
    """Tell repeated names apart, as in "a", "a (2)"."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def _default_names(runs: Sequence[Run]) -> list[str]:
    """Name the runs after their models, checkpoints or folders, whichever tells all apart."""
    sources = [run.result.settings["sources"] for run in runs]
    for names in (
        [short_path(source.get("model", "")) for source in sources],
        [PurePath(short_path(source.get("checkpoint") or "")).stem for source in sources],
        [run.folder_name for run in runs],
    ):
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"model {number}" for number in range(1, len(runs) + 1)]
