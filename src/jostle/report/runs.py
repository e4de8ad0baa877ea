"""A result among others, and what two of them must share to be set side by side."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from jostle.report import wording
from jostle.results.measurement import Measurement
from jostle.runs import identity
from jostle.runs.fingerprints import fingerprint

_THREAT_SETTINGS = ("norm", "bounds", "eight_bit", "patch", "integer")

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Run:
    """`name` is the one that the user gave to its model."""

    result: Measurement
    name: str | None = None

    @property
    def path(self) -> Path | None:
        place = self.result._origin.place
        return place if isinstance(place, Path) else None

    @property
    def data(self) -> dict[str, Any]:
        return self.result._origin.manifest["data"]

    @property
    def goal(self) -> object:
        """Equal for runs in which the same outputs count as the attacker's success."""
        settings = self.result.settings
        targets = settings.get("targets")
        targets = self._tensors.get("targets") if isinstance(targets, str) else targets
        return targets, sorted(settings.get("reject", ()))

    @property
    def threat(self) -> object:
        """Equal for runs in which the attacker may make the same changes."""
        eps = self.result.settings["eps"]
        # In float32, so that 8/255 is one radius however it was given.
        return self.family, float(torch.tensor(eps).float()) if isinstance(eps, float) else eps

    @property
    def family(self) -> object:
        """Equal for runs whose threats differ at most in their one radius."""
        settings = self.result.settings
        apart = ("targets",) if isinstance(settings["eps"], str) else ("targets", "eps")
        tensors = {name: values for name, values in self._tensors.items() if name not in apart}
        return [settings.get(name) for name in _THREAT_SETTINGS], tensors

    @property
    def _tensors(self) -> dict[str, str]:
        """Those of an old folder with a damaged file are unknown, and equal to no other's."""
        return self.result._origin.manifest.get("threat", {"unknown": str(self.path)})


def same_model(one: Run, other: Run) -> bool:
    first, second = (run.result._origin.manifest["model"] for run in (one, other))
    if first is None or second is None:
        return one.result is other.result
    if all(one.data.get(part) == other.data.get(part) for part in ("inputs", "further inputs")):
        return identity.same_model(first, second)
    # The stored outputs belong to different inputs, so only weights can tell.
    return first["weights"] != fingerprint([]) and identity.same_model(first, second, True)


def same_question(one: Run, other: Run) -> bool:
    kinds = {wording.only_distances(run.result.settings) for run in (one, other)}
    return one.goal == other.goal and len(kinds) == 1


def data_difference(one: Run, other: Run) -> str | None:
    first, second = one.data, other.data
    if first["shape"][0] != second["shape"][0]:
        return f"{first['shape'][0]} samples against {second['shape'][0]}"
    if first["shape"] != second["shape"]:
        return f"inputs of shape {first['shape'][1:]} against {second['shape'][1:]}"
    parts = [part for part in first | second if first.get(part) != second.get(part)]
    return f"other {' and '.join(parts)}" if parts else None


def grouped(items: Iterable[_Item], alike: Callable[[_Item, _Item], bool]) -> list[list[_Item]]:
    """In the order of their first members."""
    groups: list[list[_Item]] = []
    for item in items:
        group = next((group for group in groups if alike(group[0], item)), None)
        if group is None:
            groups.append([item])
        else:
            group.append(item)
    return groups
