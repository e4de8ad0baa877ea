"""The parts of a report that need classes."""

from collections import defaultdict
from dataclasses import replace

from jostle.data.samples import Samples
from jostle.report.goal import named
from jostle.report.wording import only_distances
from jostle.results.measurement import Measurement


def class_name(result: Measurement, data: Samples | None, label: int) -> str:
    """Name a class, also one that the model predicts and the data has no name for."""
    names = data.class_names if data is not None else None
    known = names is not None and 0 <= label < len(names) and str(names[label])
    return known or f"class {named(result.settings, label)}"


def weakest_first(result: Measurement, data: Samples | None) -> list[tuple[str, Measurement]]:
    """Each class's name and its part of the result. Among equals, the larger class comes first."""
    if "criterion" in result.settings:
        return []
    members = defaultdict(list)
    for index, label in enumerate(result.labels.tolist()):
        if result.verdicts[index] != "left-out":
            members[label].append(index)
    parts = {label: _part(result, indices) for label, indices in members.items()}
    figure = "median_distance" if only_distances(result.settings) else "robust_accuracy"
    order = sorted(parts, key=lambda c: (getattr(parts[c], figure), -parts[c].count, c))
    return [(class_name(result, data, label), parts[label]) for label in order]


def _part(result: Measurement, indices: list[int]) -> Measurement:
    own = {name: getattr(result, name)[indices] for name in ("distances", "labels", "predictions")}
    return replace(result, verdicts=tuple(result.verdicts[index] for index in indices), **own)
