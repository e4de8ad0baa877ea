"""A result among others: what two must share to be compared, and what to call their models."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypeVar

import torch

from jostle.report.folders import short_path
from jostle.results.measurement import Measurement
from jostle.runs import identity

_THREAT_SETTINGS = ("norm", "bounds", "eight_bit", "patch", "integer")

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Run:
    """A result, and the `name` that the user gave to its model."""

    result: Measurement
    name: str | None = None

    @property
    def path(self) -> Path | None:
        place = self.result._origin.place
        return place if isinstance(place, Path) else None

    @property
    def folder_name(self) -> str:
        return self.path.absolute().name if self.path else ""

    @property
    def goal(self) -> object:
        """Equal for runs in which the same outputs count as the attacker's success."""
        settings = self.result.settings
        targets = settings.get("targets")
        targets = self._tensors.get("targets") if isinstance(targets, str) else targets
        return targets, sorted(settings.get("reject", ())), settings.get("criterion")

    @property
    def threat(self) -> object:
        """Equal for runs in which the attacker may make the same changes."""
        eps = self.result.settings["eps"]
        if isinstance(eps, float):  # in float32, so that 8/255 is one radius however it was given
            eps = float(torch.tensor(eps).float())
        return self.kind_of_threat, eps

    @property
    def kind_of_threat(self) -> object:
        """Equal for runs whose threats differ at most in their one radius."""
        settings = self.result.settings
        apart = ("targets",) if isinstance(settings["eps"], str) else ("targets", "eps")
        tensors = {name: values for name, values in self._tensors.items() if name not in apart}
        return [settings.get(name) for name in _THREAT_SETTINGS], tensors

    @property
    def _manifest(self) -> dict[str, Any]:
        return self.result._origin.manifest

    @property
    def _tensors(self) -> dict[str, str]:
        """Fingerprints of the threat's tensors. Unknown ones are equal to no other run's."""
        return self._manifest.get("threat", {"unknown": str(self.path)})


def same_model(one: Run, other: Run) -> bool:
    """Whether two runs are of one model on the same samples, and may be merged.

    Equal weights are not enough, since a defence can change without them.
    """
    if one.name != other.name or data_difference(one, other):
        return False
    first, second = one._manifest["model"], other._manifest["model"]
    if first is None or second is None:
        return one.result is other.result
    same_answers = one.result.predictions.equal(other.result.predictions)
    return same_answers and identity.same_model(first, second)


def same_test(one: Run, other: Run) -> bool:
    """Whether two runs ask one question under one threat."""
    return (one.goal, one.threat) == (other.goal, other.threat)


def data_difference(one: Run, other: Run) -> str | None:
    """How the samples of two runs differ, in words."""
    first, second = one._manifest["data"], other._manifest["data"]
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


def grouped(items: Iterable[_Item], alike: Callable[[_Item, _Item], bool]) -> list[list[_Item]]:
    """Sort items into groups, which come in the order of their first members."""
    groups: list[list[_Item]] = []
    for item in items:
        group = next((group for group in groups if alike(group[0], item)), None)
        if group is None:
            groups.append([item])
        else:
            group.append(item)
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
