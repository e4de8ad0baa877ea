"""Clean and robust accuracy for each class."""

from collections import Counter
from dataclasses import dataclass

from jostle.results.result import Result
from jostle.results.statistics import wilson_interval


@dataclass(frozen=True)
class ClassResult:
    label: int
    count: int
    clean_accuracy: float
    robust_accuracy: float
    interval: tuple[float, float]


def weakest_first(result: Result) -> list[ClassResult]:
    """The classes that have samples. Among equals, those with the most evidence come first."""
    labels = result.labels.tolist()
    verdicts = Counter(zip(labels, result.verdicts, strict=True))
    rows = []
    for label, count in Counter(labels).items():
        correct = count - verdicts[label, "misclassified"]
        standing = correct - verdicts[label, "broken"]
        interval = wilson_interval(standing, count)
        rows.append(ClassResult(label, count, correct / count, standing / count, interval))
    return sorted(rows, key=lambda row: (row.robust_accuracy, -row.count, row.label))
