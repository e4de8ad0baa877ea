"""Clean and robust accuracy for each class."""

from collections import defaultdict
from dataclasses import dataclass, replace

from jostle.report.curves import unattacked
from jostle.report.wording import only_distances
from jostle.results.measurement import Measurement


@dataclass(frozen=True)
class ClassResult:
    label: int
    count: int
    clean_accuracy: float
    unattacked: float
    robust_accuracy: float
    interval: tuple[float, float]
    median_distance: float | None


def weakest_first(result: Measurement) -> list[ClassResult]:
    """The classes that have samples. Among equals, those with the most evidence come first."""
    members = defaultdict(list)
    for index, label in enumerate(result.labels.tolist()):
        if result.verdicts[index] != "left-out":
            members[label].append(index)
    rows = [_of_class(result, label, indices) for label, indices in members.items()]
    figure = "median_distance" if only_distances(result.settings) else "robust_accuracy"
    return sorted(rows, key=lambda row: (getattr(row, figure), -row.count, row.label))


def _of_class(result: Measurement, label: int, indices: list[int]) -> ClassResult:
    verdicts = tuple(result.verdicts[index] for index in indices)
    own = {name: getattr(result, name)[indices] for name in ("distances", "labels", "predictions")}
    part = replace(result, verdicts=verdicts, **own)
    shares = part.clean_accuracy, unattacked(part), part.robust_accuracy
    return ClassResult(label, len(indices), *shares, part.interval, part.median_distance)
